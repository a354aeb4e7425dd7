if(TARGET torch_c10)
  add_subdirectory(adapter)
  add_subdirectory(recorder)
endif()
