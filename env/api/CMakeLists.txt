add_library(snugfit SHARED
  doctor_api.cpp environment_checks.cpp exit_summary.cpp global_allocator.cpp memory_api.cpp
  nccl.cpp oom_reporter.cpp replay_api.cpp report_api.cpp report_file.cpp settings_api.cpp)
# Private, because the install rules choose which headers to ship.
target_sources(snugfit PRIVATE FILE_SET HEADERS BASE_DIRS "${PROJECT_SOURCE_DIR}" FILES
  atomic_file.h environment_checks.h exit_summary.h global_allocator.h json_call.h oom_reporter.h
  rank.h replay_api.h report_file.h snugfit.h)
target_link_libraries(snugfit PRIVATE snugfit_core snugfit_config nlohmann_json::nlohmann_json)
target_link_options(snugfit PRIVATE LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
