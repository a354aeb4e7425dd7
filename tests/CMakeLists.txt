if(NOT SNUGFIT_TESTS)
  return()
endif()

# snugfit_test(NAME SOURCES file... LIBRARIES target...)
function(snugfit_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  target_compile_options(${name} PRIVATE -O0)  # Optimising would take longer than the tests do.
  add_test(NAME ${name} COMMAND ${name})
endfunction()

foreach(directory support allocator allocator/ipc allocator/report env/config env/preload
    env/simulator parsers torch_plugin/probe torch_plugin/trace)
  add_subdirectory(${directory})
endforeach()
