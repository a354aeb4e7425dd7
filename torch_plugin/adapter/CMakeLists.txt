add_library(snugfit_torch SHARED
  allocation.cpp failed_captures.cpp history.cpp install.cpp ipc.cpp ipc_standalone.cpp limits.cpp
  pools.cpp settings.cpp snapshot.cpp stats_and_settings.cpp)
target_sources(snugfit_torch PRIVATE
  FILE_SET HEADERS BASE_DIRS "${PROJECT_SOURCE_DIR}"
  FILES ../torch_compat.h failed_captures.h fork.h history.h install.h ipc.h limits.h settings.h
        torch_allocator.h)
target_link_libraries(snugfit_torch PRIVATE snugfit torch_full)
target_compile_options(snugfit_torch PRIVATE -fno-plt)

# Loaders check this file before dlopen. It is written after linking, so it matches the library.
add_custom_command(TARGET snugfit_torch POST_BUILD VERBATIM
  COMMAND "${CMAKE_COMMAND}" -E echo "${SNUGFIT_TORCH_VERSION}" > snugfit_torch_version.txt
  WORKING_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
