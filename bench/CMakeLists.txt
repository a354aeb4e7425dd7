if(SNUGFIT_TESTS AND TARGET snugfit_torch)
  add_subdirectory(suites)
endif()
