// Parses the environment variables into the core's Options.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "allocator/common/options.h"
#include "env/config/error.h"

namespace snugfit::config {

inline constexpr const char* kSnugfitVariableName = "SNUGFIT_CONF";

struct Variable {
  std::string_view name;
  std::string_view text;
};

// Takes only the shared options from `pytorch_variable`. `snugfit_variable` takes precedence.
// Throws an Error that names the variable, the option and the value.
Options parse_settings(const Variable& snugfit_variable, const Variable& pytorch_variable = {});

// SNUGFIT_CONF without report_dir, which is checked against the file system, so that parsing the
// result later cannot fail.
std::string read_reparsable_settings();

// parse_settings() on SNUGFIT_CONF and the first of PyTorch's variables that is set.
Options load_from_environment();

struct Setting {
  std::string_view name;
  std::string value;        // As written in the variable, or the default.
  std::string_view source;  // The variable's name, or empty for the default.
};

// Every option's value and source. Throws the same errors as load_from_environment().
std::vector<Setting> get_effective_settings();

// The output of `snugfit settings`.
std::string format_help();

// The option table in docs/settings.md.
std::string format_markdown_table();

}  // namespace snugfit::config
