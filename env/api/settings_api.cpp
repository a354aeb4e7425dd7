// The settings, for the Python package. See json_call.h for the calling convention.
#include <cstddef>

#include "env/api/json_call.h"
#include "env/config/option_table.h"
#include "env/config/settings.h"
#include "env/config/tokenizer.h"
#include "env/config/value_parsers.h"

#pragma GCC visibility push(default)
extern "C" {

const char* snugfit_settings_help_json() {
  return snugfit::call_returning_json(snugfit::config::format_help);
}

// [name, value, source] for each option, or an error if a setting in the environment is invalid.
const char* snugfit_effective_settings_json() {
  return snugfit::call_returning_json([] {
    auto settings = snugfit::Json::array();
    for (const auto& [name, value, source] : snugfit::config::get_effective_settings()) {
      settings.push_back(snugfit::Json::array({name, value, source}));
    }
    return settings;
  });
}

// The names of the options that are not shared with PyTorch.
const char* snugfit_exclusive_options_json() {
  return snugfit::call_returning_json([] {
    auto names = snugfit::Json::array();
    for (const auto& option : snugfit::config::get_option_table()) {
      if (option.owner == snugfit::config::Owner::kSnugfit) names.push_back(option.name);
    }
    return names;
  });
}

// [key, value] for each entry in `text`.
const char* snugfit_split_settings_json(const char* text) {
  return snugfit::call_returning_json([&] {
    auto entries = snugfit::Json::array();
    for (const auto& [key, value] : snugfit::config::split_entries(text)) {
      entries.push_back(snugfit::Json::array({key, value}));
    }
    return entries;
  });
}

// The byte count of a SIZE. The caller prefixes an error message with the quoted `text`.
const char* snugfit_parse_size_json(const char* text, std::size_t min_bytes) {
  return snugfit::call_returning_json([&] { return snugfit::config::parse_size(text, min_bytes); });
}

}  // extern "C"
#pragma GCC visibility pop
