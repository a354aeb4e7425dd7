find_package(benchmark REQUIRED)
add_executable(snugfit_bench main.cpp support.cpp)
target_sources(snugfit_bench PRIVATE FILE_SET HEADERS BASE_DIRS "${PROJECT_SOURCE_DIR}"
  FILES scenarios.h support.h)
target_link_libraries(snugfit_bench PRIVATE
  snugfit_simulated_c10 snugfit benchmark::benchmark)
add_dependencies(snugfit_bench snugfit_torch)  # Loaded at run time.
