include(api/stubs.cmake)

add_library(snugfit_simulator SHARED
  address_space.cpp contexts.cpp control.cpp device_accounting.cpp environment.cpp events.cpp
  executor.cpp fault_injector.cpp gpu.cpp graph.cpp memory.cpp page_file.cpp physical_memory.cpp
  race_detector.cpp schedule.cpp streams.cpp
  api/allocation.cpp api/arrays.cpp api/context_state.cpp api/contexts.cpp api/copies.cpp
  api/devices.cpp api/entry.cpp api/errors.cpp api/graphs.cpp api/kernels.cpp api/libraries.cpp
  api/nvml_bridge.cpp api/pointers.cpp api/stream_ordered.cpp api/streams_and_events.cpp
  api/virtual_memory.cpp
  "${CMAKE_CURRENT_BINARY_DIR}/stubs.cpp")
target_sources(snugfit_simulator
  PUBLIC FILE_SET HEADERS BASE_DIRS "${PROJECT_SOURCE_DIR}" FILES control.h
  PRIVATE FILE_SET private_headers TYPE HEADERS BASE_DIRS "${PROJECT_SOURCE_DIR}" FILES
  address_space.h contexts.h cuda_names.h device_accounting.h environment.h events.h executor.h
  fault_injector.h gpu.h graph.h memory.h page_file.h physical_memory.h pinned_memory.h
  race_detector.h schedule.h streams.h thread_state.h vector_clock.h
  api/allocation.h api/entry.h api/identity.h api/library_handle.h api/nvml_bridge.h)
set_source_files_properties("${CMAKE_CURRENT_BINARY_DIR}/stubs.cpp"
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(snugfit_simulator PROPERTIES OUTPUT_NAME cuda)

add_library(snugfit_simulator_nvml SHARED api/nvml.cpp)
set_target_properties(snugfit_simulator_nvml PROPERTIES OUTPUT_NAME nvidia-ml)

foreach(target snugfit_simulator snugfit_simulator_nvml)
  set_target_properties(${target} PROPERTIES
    SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/simulator"
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
  # An RPATH, unlike a RUNPATH, takes precedence over a real NVML in LD_LIBRARY_PATH.
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags LINKER:-Bsymbolic
    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
endforeach()

# Loading the simulator loads its NVML, so that dlopen("libnvidia-ml.so.1") returns that one.
target_link_options(snugfit_simulator PRIVATE LINKER:--no-as-needed)
target_link_libraries(snugfit_simulator
  PUBLIC cuda_headers PRIVATE snugfit_simulator_nvml Threads::Threads ${CMAKE_DL_LIBS})
