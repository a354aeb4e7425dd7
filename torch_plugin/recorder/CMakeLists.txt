add_library(snugfit_recorder SHARED recorder.cpp)
target_sources(snugfit_recorder PRIVATE FILE_SET HEADERS BASE_DIRS "${PROJECT_SOURCE_DIR}"
  FILES forwarding_allocator.h)
target_link_libraries(snugfit_recorder PRIVATE snugfit_trace torch_c10 Threads::Threads)
# Omit the trace reader's zlib dependency, and export none of snugfit_trace's symbols.
target_link_options(snugfit_recorder PRIVATE LINKER:--as-needed LINKER:--exclude-libs,ALL)
