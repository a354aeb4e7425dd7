add_library(snugfit_trace STATIC)
# The writer and the reader are separate objects, so that the recorder links only the writer.
set_target_properties(snugfit_trace PROPERTIES UNITY_BUILD_MODE GROUP)

set(writer_sources spool_file.cpp trace_writer.cpp)
set_source_files_properties(${writer_sources} PROPERTIES UNITY_GROUP writer)
target_sources(snugfit_trace PRIVATE ${writer_sources}
  PUBLIC FILE_SET HEADERS BASE_DIRS "${PROJECT_SOURCE_DIR}"
  FILES spool_file.h trace_format.h trace_writer.h)

# Only the reader needs zlib, which a JIT build of the recorder does not require.
if(TARGET ZLIB::ZLIB)
  set(reader_sources line_reader.cpp row_parser.cpp trace_reader.cpp)
  set_source_files_properties(${reader_sources} PROPERTIES UNITY_GROUP reader)
  target_sources(snugfit_trace PRIVATE ${reader_sources}
    PUBLIC FILE_SET HEADERS FILES line_reader.h row_parser.h trace_reader.h)
  target_link_libraries(snugfit_trace PUBLIC ZLIB::ZLIB)
endif()
