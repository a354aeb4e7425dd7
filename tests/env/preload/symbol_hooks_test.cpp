// dlsym and cuGetProcAddress.
#include "tests/env/preload/fixture.h"

namespace snugfit::preload_test {
namespace {

std::string get_library_path(void* function) {
  Dl_info info{};
  return dladdr(function, &info) != 0 ? info.dli_fname : "";
}

std::string get_symbol_name(void* function) {
  Dl_info info{};
  return dladdr(function, &info) != 0 ? info.dli_sname : "";
}

using SymbolHooks = PreloadFixture;

TEST_F(SymbolHooks, RtldNextSearchesFromCaller) {
  // A search that started after the preload library would not find this symbol.
  EXPECT_THAT(get_library_path(dlsym(RTLD_NEXT, "snugfit_preload_claim_plugin")),
              HasSubstr("preload.so"));
}

TEST_F(SymbolHooks, PreservesDlerrorSemantics) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  EXPECT_THAT(get_library_path(dlsym(driver, "cuMemAlloc_v2")), HasSubstr("preload.so"));
  EXPECT_EQ(dlerror(), nullptr);
  for (void* library : {driver, static_cast<void*>(RTLD_DEFAULT)}) {
    EXPECT_EQ(dlsym(library, "cuStreamBeginCapture_ptsz"), nullptr);
    EXPECT_THAT(dlerror(), HasSubstr("cuStreamBeginCapture_ptsz"));
  }
}

TEST_F(SymbolHooks, HooksOnlyVariantForRequestedVersion) {
  EXPECT_EQ(get_symbol_name(resolve_driver_function<void*>("cuMemAlloc", 3020)), "cuMemAlloc_v2");
  EXPECT_THAT(get_library_path(resolve_driver_function<void*>("cuMemAlloc", 3020)),
              HasSubstr("preload.so"));
  EXPECT_THAT(get_library_path(resolve_driver_function<void*>("cuMemAlloc", 99000)),
              HasSubstr("preload.so"));
  EXPECT_THAT(get_library_path(resolve_driver_function<void*>("cuMemAlloc", 2000)),
              HasSubstr("libcuda"));
  EXPECT_THAT(get_library_path(resolve_driver_function<void*>("cuMemAllocHost")),
              HasSubstr("libcuda"));
  EXPECT_EQ(resolve_driver_function<void*>("cuNoSuchFunction"), nullptr);
}

TEST_F(SymbolHooks, HooksCudaGetDriverEntryPoint) {
  void* found = nullptr;
  cudaGetDriverEntryPointByVersion("cuMemCreate", &found, CUDA_VERSION, 0, nullptr);
  EXPECT_THAT(get_library_path(found), HasSubstr("preload.so"));
}

TEST_F(SymbolHooks, UnhookedCallsResolveToCuda) {
  for (const char* name : {"cudaFreeAsync", "cudaMallocManaged"}) {
    EXPECT_THAT(get_library_path(dlsym(RTLD_DEFAULT, name)), HasSubstr("libcuda"));
  }
}

}  // namespace
}  // namespace snugfit::preload_test
