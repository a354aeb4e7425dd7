snugfit_test(report_test
  SOURCES diagnosis_test.cpp idle_release_test.cpp limit_estimate_test.cpp memory_breakdown_test.cpp
          spill_test.cpp text_test.cpp
  LIBRARIES snugfit_simulator snugfit_core)
target_sources(report_test PRIVATE
  FILE_SET HEADERS BASE_DIRS "${PROJECT_SOURCE_DIR}" FILES report_inputs.h simulated_heap.h)
