snugfit_test(trace_test SOURCES trace_test.cpp LIBRARIES snugfit_trace)
target_compile_definitions(trace_test PRIVATE SNUGFIT_TRACE_SAMPLES="${CMAKE_CURRENT_SOURCE_DIR}")

# Runs the adapter on a trace with two devices, record_stream, pools and a graph.
if(TARGET snugfit_torch)
  add_test(NAME adapter_replay COMMAND snugfit_replay --allocator snugfit --timing-passes 1
    "${CMAKE_CURRENT_SOURCE_DIR}/version1.csv")
  set_tests_properties(adapter_replay PROPERTIES
    ENVIRONMENT "LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/leak_suppressions.txt")
endif()
