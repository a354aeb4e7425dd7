set(support heap_test_support snugfit_core)

snugfit_test(allocator_test LIBRARIES ${support} host_allocation_hooks SOURCES
  faults_test.cpp fences_test.cpp graph_references_test.cpp placement_test.cpp policy_test.cpp
  restore_test.cpp segments_test.cpp slow_path_test.cpp statistics_test.cpp streams_test.cpp
  usage_errors_test.cpp)

snugfit_test(threads_test LIBRARIES ${support} SOURCES threads_test.cpp)

find_package(CLI11 REQUIRED)

add_executable(heap_fuzz
  stress/fuzz.cpp stress/program.cpp stress/program_blocks.cpp stress/program_controls.cpp)
target_sources(heap_fuzz PRIVATE FILE_SET HEADERS FILES stress/program.h)
target_link_libraries(heap_fuzz PRIVATE ${support} CLI11::CLI11)
if(SNUGFIT_SANITIZE)
  add_test(NAME heap_fuzz COMMAND heap_fuzz 101 30 1500 10)  # Other seeds, with fewer full checks.
else()
  add_test(NAME heap_fuzz COMMAND heap_fuzz)
endif()

add_executable(heap_soak stress/soak.cpp)
target_link_libraries(heap_soak PRIVATE ${support} host_allocation_hooks CLI11::CLI11)
add_test(NAME heap_soak COMMAND heap_soak)
add_test(NAME heap_soak_idle_release COMMAND heap_soak --idle-release)
