add_library(heap_test_support OBJECT heap_fixture.cpp shadow_memory.cpp)
target_sources(heap_test_support PUBLIC FILE_SET HEADERS BASE_DIRS "${PROJECT_SOURCE_DIR}" FILES
  backing_suite.h heap_fixture.h null_external_cache.h shadow_memory.h simulator_helpers.h)
target_link_libraries(heap_test_support PUBLIC snugfit_simulator snugfit_core)

# Replaces the global operator new in each program that links it.
add_library(host_allocation_hooks OBJECT host_allocation_hooks.cpp)
target_sources(host_allocation_hooks PUBLIC FILE_SET HEADERS BASE_DIRS "${PROJECT_SOURCE_DIR}" FILES
  host_allocation_hooks.h)
