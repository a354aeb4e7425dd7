// Defines every option. The parser, the help text and the table in the docs are derived from it.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "allocator/common/options.h"

namespace snugfit::config {

enum class Owner : std::uint8_t {
  kSnugfit,
  kPyTorch,  // Also read from PyTorch's variables.
};

struct OptionDefinition {
  std::string_view name;
  std::string_view values;
  std::string_view default_value;  // "none" if the option is unset by default.
  Owner owner;
  std::string_view description;
  void (*apply)(Options& options, std::string_view value);  // Called at most once per Options.
};

std::span<const OptionDefinition> get_option_table();

}  // namespace snugfit::config
