add_library(snugfit_config STATIC
  help.cpp option_table.cpp pytorch_values.cpp settings.cpp tokenizer.cpp value_parsers.cpp)
target_sources(snugfit_config PUBLIC FILE_SET HEADERS BASE_DIRS "${PROJECT_SOURCE_DIR}" FILES
  enable_flag.h error.h option_table.h pytorch_values.h settings.h text.h tokenizer.h
  value_parsers.h)
