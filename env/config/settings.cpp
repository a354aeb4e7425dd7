#include "env/config/settings.h"

#include <algorithm>
#include <cstdlib>
#include <format>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "env/config/option_table.h"
#include "env/config/pytorch_values.h"
#include "env/config/text.h"
#include "env/config/tokenizer.h"

namespace snugfit::config {
namespace {

constexpr std::size_t kMaxTextBytes = 16384;

// The last value given for each option, in table order.
using SettingMap = std::map<const OptionDefinition*, Setting>;

std::size_t compute_edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> costs(to.size() + 1);
  std::ranges::iota(costs, 0);
  for (const char character : from) {
    std::size_t diagonal = costs[0]++;
    for (std::size_t i = 1; i < costs.size(); ++i) {
      const std::size_t substitution_cost = diagonal + (character == to[i - 1] ? 0 : 1);
      diagonal =
          std::exchange(costs[i], std::min({substitution_cost, costs[i] + 1, costs[i - 1] + 1}));
    }
  }
  return costs.back();
}

std::string get_unknown_key_hint(const std::string& key) {
  if (key.starts_with('#')) return "Comments cannot go inside the variable.";
  if (key == "backend" || key.starts_with("pinned_")) {
    return "It is PyTorch's option, and belongs in PYTORCH_ALLOC_CONF.";
  }
  const auto distance = [&](const OptionDefinition& option) {
    return key.size() > 2 && option.name.starts_with(key) ? 0
                                                          : compute_edit_distance(key, option.name);
  };
  const OptionDefinition nearest = std::ranges::min(get_option_table(), {}, distance);
  if (distance(nearest) <= (nearest.name.size() + 1) / 3) {
    return std::format("Did you mean {}?", nearest.name);
  }
  return "`snugfit settings` lists the options.";
}

std::string normalize_key(std::string_view key) {
  std::string name = to_lower_case(key);
  std::ranges::replace(name, '-', '_');
  return name;
}

// U+00A0, as copied from a web page, looks like a space in the error message.
std::string get_non_breaking_space_hint(std::string_view text) {
  return text.find("\u00a0") == text.npos ? ""
                                          : " (it has a non-breaking space: use an ASCII space)";
}

// Runs for each entry, so that a value that a later entry overrides is validated too.
void validate_value(const Variable& variable, const OptionDefinition& option,
                    std::string_view value) {
  if (value.empty()) {
    throw Error(
        std::format("{}: {} needs a value ({})", variable.name, option.name, option.values));
  }
  try {
    Options scratch;
    option.apply(scratch, value);
  } catch (const Error& error) {
    throw Error(std::format("{}: {}: '{}' {}{}", variable.name, option.name, value, error.what(),
                            get_non_breaking_space_hint(value)));
  }
}

void collect_settings(const Variable& variable, Owner owner, SettingMap& explicit_settings) {
  if (variable.text.size() > kMaxTextBytes) {
    throw Error(std::format("{} is longer than {} bytes", variable.name, kMaxTextBytes));
  }
  const auto table = get_option_table();
  for (const auto& [key, value] : split_entries(variable.text)) {
    const std::string name = normalize_key(key);
    const auto option = std::ranges::find(table, name, &OptionDefinition::name);
    const bool is_known = option != table.end();
    if (owner == Owner::kPyTorch && !(is_known && option->owner == owner)) continue;
    if (!is_known) {
      throw Error(std::format("{}: unknown option '{}'{}. {}", variable.name, key,
                              get_non_breaking_space_hint(key), get_unknown_key_hint(name)));
    }
    const std::string text = owner == Owner::kPyTorch
                                 ? normalize_pytorch_value(name, value, variable.text)
                                 : std::string(value);
    validate_value(variable, *option, text);
    explicit_settings[&*option] = {option->name, text, variable.name};
  }
}

Variable read_first_set_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* text = std::getenv(name)) return {name, text};
  }
  return {};
}

Variable read_snugfit_variable() { return read_first_set_variable({kSnugfitVariableName}); }
Variable read_pytorch_variable() {
  return read_first_set_variable({"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"});
}

SettingMap merge_settings(const Variable& snugfit_variable, const Variable& pytorch_variable) {
  SettingMap explicit_settings;
  collect_settings(pytorch_variable, Owner::kPyTorch, explicit_settings);
  collect_settings(snugfit_variable, Owner::kSnugfit, explicit_settings);
  return explicit_settings;
}

}  // namespace

Options parse_settings(const Variable& snugfit_variable, const Variable& pytorch_variable) {
  Options options;
  for (const auto& [option, setting] : merge_settings(snugfit_variable, pytorch_variable))
    option->apply(options, setting.value);
  return options;
}

std::string read_reparsable_settings() {
  std::string text;
  for (const auto& [option, setting] : merge_settings(read_snugfit_variable(), {})) {
    if (option->name != "report_dir") text += std::format("{}:'{}',", option->name, setting.value);
  }
  return text;
}

Options load_from_environment() {
  return parse_settings(read_snugfit_variable(), read_pytorch_variable());
}

std::vector<Setting> get_effective_settings() {
  const SettingMap explicit_settings =
      merge_settings(read_snugfit_variable(), read_pytorch_variable());
  std::vector<Setting> settings;
  for (const OptionDefinition& option : get_option_table()) {
    settings.push_back(explicit_settings.contains(&option)
                           ? explicit_settings.at(&option)
                           : Setting{option.name, std::string(option.default_value), {}});
  }
  return settings;
}

}  // namespace snugfit::config
