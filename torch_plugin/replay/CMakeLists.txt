# Installs a c10::Allocator on the simulated GPU. The microbenchmarks link it too.
add_library(snugfit_simulated_c10 OBJECT allocators.cpp)
target_sources(snugfit_simulated_c10 PUBLIC FILE_SET HEADERS BASE_DIRS "${PROJECT_SOURCE_DIR}"
  FILES allocators.h cost_timer.h)
# The simulator is linked first, so libc10_cuda binds to it instead of the real CUDA runtime.
target_link_libraries(snugfit_simulated_c10 PUBLIC snugfit_simulator torch_c10 ${CMAKE_DL_LIBS})
# An RPATH, unlike a RUNPATH, takes precedence over a real libcuda.so.1 in LD_LIBRARY_PATH.
target_link_options(snugfit_simulated_c10 INTERFACE LINKER:--disable-new-dtags)

add_executable(snugfit_replay main.cpp pass.cpp pass_runner.cpp workload_emulator.cpp)
target_sources(snugfit_replay PRIVATE FILE_SET HEADERS BASE_DIRS "${PROJECT_SOURCE_DIR}"
  FILES pass.h pass_runner.h workload_emulator.h)
target_link_libraries(snugfit_replay PRIVATE
  snugfit_simulated_c10 snugfit_trace nlohmann_json::nlohmann_json)
if(TARGET snugfit_torch)
  add_dependencies(snugfit_replay snugfit_torch)  # Loaded at run time.
endif()
set_target_properties(snugfit_replay PROPERTIES
  BUILD_RPATH "$ORIGIN/../lib"
  INSTALL_RPATH "$ORIGIN/../lib/simulator;$ORIGIN/../lib")
