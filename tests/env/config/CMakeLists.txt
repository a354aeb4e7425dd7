snugfit_test(config_test
  SOURCES settings_test.cpp
  LIBRARIES snugfit_config)
target_compile_definitions(config_test PRIVATE SNUGFIT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
