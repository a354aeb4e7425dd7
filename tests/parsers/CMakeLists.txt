# libFuzzer comes with Clang. tests/sanitize.sh builds and runs these.
if(NOT (CMAKE_CXX_COMPILER_ID STREQUAL Clang AND SNUGFIT_SANITIZE MATCHES address))
  return()
endif()

# add_parser_fuzzer(NAME LIBRARY RUNS SEED_DIRECTORY...)
function(add_parser_fuzzer name library runs)
  target_compile_options(${library} PRIVATE -fsanitize=fuzzer-no-link)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE ${library})
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  set(corpus_directory "${CMAKE_CURRENT_BINARY_DIR}/${name}_corpus")
  file(MAKE_DIRECTORY "${corpus_directory}")
  add_test(NAME ${name} COMMAND ${name} -seed=1 -runs=${runs} -max_len=1000 "${corpus_directory}" ${ARGN})
endfunction()

add_parser_fuzzer(settings_fuzz snugfit_config 5000 "${CMAKE_CURRENT_SOURCE_DIR}/settings_seeds")
add_parser_fuzzer(trace_fuzz snugfit_trace 10000 "${CMAKE_CURRENT_SOURCE_DIR}/trace_seeds"
  "${CMAKE_CURRENT_BINARY_DIR}/trace_samples")
file(COPY ../torch_plugin/trace/version1.csv DESTINATION trace_samples)
