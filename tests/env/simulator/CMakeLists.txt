snugfit_test(simulator_test
  SOURCES allocation_test.cpp capture_test.cpp context_test.cpp control_test.cpp graph_node_test.cpp
    memory_test.cpp order_test.cpp
  LIBRARIES snugfit_simulator ${CMAKE_DL_LIBS})
target_sources(simulator_test PRIVATE FILE_SET HEADERS BASE_DIRS "${PROJECT_SOURCE_DIR}"
  FILES fixture.h)
