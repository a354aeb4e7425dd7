// Every entry point that begins or ends a capture is reported to the heap.
#include "tests/env/preload/fixture.h"

namespace snugfit::preload_test {
namespace {

class CaptureEntryPoints : public PreloadFixture {
 protected:
  // Releasing memory needs a fence, which would invalidate an open capture.
  static void expect_release_only_after(const std::function<int()>& end_capture) {
    snugfit_empty_cache();
    EXPECT_GE(get_reserved_bytes(), 100 * kMiB);
    ASSERT_EQ(end_capture(), 0);
    snugfit_empty_cache();
    EXPECT_EQ(get_reserved_bytes(), 0U);
  }
};

TEST_F(CaptureEntryPoints, ReportsCaptureToGraph) {
  cudaStream_t stream = create_stream();
  for (const bool is_runtime : {true, false}) {
    allocate_and_free_tensor(100 * kMiB);
    cudaGraph_t graph = nullptr;
    ASSERT_EQ(cudaGraphCreate(&graph, 0), cudaSuccess);
    ASSERT_EQ(is_runtime ? +cudaStreamBeginCaptureToGraph(stream, graph, nullptr, nullptr, 0,
                                                          cudaStreamCaptureModeRelaxed)
                         : +cuStreamBeginCaptureToGraph(stream, graph, nullptr, nullptr, 0,
                                                        CU_STREAM_CAPTURE_MODE_RELAXED),
              0);
    expect_release_only_after([&] { return cudaStreamEndCapture(stream, &graph); });
  }
}

TEST_F(CaptureEntryPoints, ReportsEveryVariant) {
  ASSERT_NE(dlopen(CAPTURE_VARIANTS_PATH, RTLD_NOW | RTLD_GLOBAL), nullptr) << dlerror();
  cudaStream_t stream = create_stream();
  const auto call_symbol = [&](const char* symbol) {
    cudaGraph_t graph = nullptr;
    return reinterpret_cast<int (*)(cudaStream_t, cudaGraph_t*)>(dlsym(RTLD_DEFAULT, symbol))(
        stream, &graph);
  };
  const std::pair<const char*, const char*> symbol_pairs[] = {
      {"cudaStreamBeginCapture_ptsz", "cudaStreamEndCapture_ptsz"},
      {"cudaStreamBeginCaptureToGraph_ptsz", "cudaStreamEndCapture_ptsz"},
      {"cudaStreamBeginRecaptureToGraph", "cudaStreamEndCapture"},
      {"cudaStreamBeginRecaptureToGraph_ptsz", "cudaStreamEndCapture_ptsz"},
      {"cuStreamBeginCapture", "cuStreamEndCapture"},
      {"cuStreamBeginCapture_ptsz", "cuStreamEndCapture_ptsz"},
      {"cuStreamBeginCapture_v2_ptsz", "cuStreamEndCapture_ptsz"},
      {"cuStreamBeginCaptureToGraph_ptsz", "cuStreamEndCapture_ptsz"},
      {"cuStreamBeginCaptureToCig", "cuStreamEndCaptureToCig"},
      {"cuStreamBeginCaptureToCig_ptsz", "cuStreamEndCaptureToCig_ptsz"},
      {"cuStreamBeginRecaptureToGraph", "cuStreamEndCapture"},
      {"cuStreamBeginRecaptureToGraph_ptsz", "cuStreamEndCapture_ptsz"},
  };
  for (const auto& [begin_symbol, end_symbol] : symbol_pairs) {
    SCOPED_TRACE(begin_symbol);
    allocate_and_free_tensor(100 * kMiB);
    ASSERT_EQ(call_symbol(begin_symbol), 0);
    expect_release_only_after([&] { return call_symbol(end_symbol); });
  }
}

}  // namespace
}  // namespace snugfit::preload_test
