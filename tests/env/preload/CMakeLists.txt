# Linking the preload library before the simulator gives the same lookup order as LD_PRELOAD.
add_executable(preload_test
  captures_test.cpp contexts_test.cpp device_cache_test.cpp memory_pressure_test.cpp
  paged_blocks_test.cpp retry_test.cpp symbol_hooks_test.cpp vmm_handles_test.cpp)
target_sources(preload_test PRIVATE FILE_SET HEADERS FILES fixture.h)
target_link_libraries(preload_test PRIVATE
  snugfit_preload snugfit_simulator snugfit GTest::gmock GTest::gtest_main ${CMAKE_DL_LIBS})
target_compile_options(preload_test PRIVATE -O0)

add_library(preload_test_capture_variants MODULE programs/capture_variants.c)
set_target_properties(preload_test_capture_variants PROPERTIES
  C_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
add_dependencies(preload_test preload_test_capture_variants)
target_compile_definitions(preload_test PRIVATE
  CAPTURE_VARIANTS_PATH="$<TARGET_FILE:preload_test_capture_variants>")

# Settings are read once, so each test runs in its own process.
include(GoogleTest)
gtest_discover_tests(preload_test DISCOVERY_MODE PRE_TEST TEST_PREFIX preload. NO_PRETTY_VALUES)
