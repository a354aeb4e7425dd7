// Formats the option table for `snugfit settings` and for the docs.

#include <format>

#include "env/config/option_table.h"
#include "env/config/settings.h"
#include "env/config/text.h"

namespace snugfit::config {
namespace {

constexpr std::size_t kLineWidth = 76;

constexpr std::string_view kIntroduction =
    R"(Options go in SNUGFIT_CONF, as in SNUGFIT_CONF=limit:6GiB,log:info

A SIZE has a binary unit: 512M, 6GB, 1.5GiB. A FRACTION is 0.8 or 80%.
A DURATION is 500ms, 10s or 2min.
Options marked * are also read from PYTORCH_CUDA_ALLOC_CONF or, if that is
unset, PYTORCH_ALLOC_CONF. SNUGFIT_CONF takes precedence. Options marked
"Segments only" have no effect on pages.
)";

std::string wrap_and_indent(std::string_view text) {
  std::string lines;
  while (!text.empty()) {
    const std::size_t end = text.size() > kLineWidth ? text.rfind(' ', kLineWidth) : text.npos;
    const std::string_view line = text.substr(0, end);
    lines += std::format("    {}\n", line);
    text = trim(text.substr(line.size()));
  }
  return lines;
}

}  // namespace

std::string format_help() {
  std::string text(kIntroduction);
  for (const OptionDefinition& option : get_option_table()) {
    text += std::format("\n{}{}: {} (default: {})\n{}", option.name,
                        option.owner == Owner::kPyTorch ? "*" : "", option.values,
                        option.default_value, wrap_and_indent(option.description));
  }
  return text;
}

std::string format_markdown_table() {
  std::string text =
      "| Option | Values | Default | Shared with PyTorch | Meaning |\n|---|---|---|---|---|\n";
  for (const OptionDefinition& option : get_option_table()) {
    text += std::format("| `{}` | {} | {} | {} | {} |\n", option.name, option.values,
                        option.default_value, option.owner == Owner::kPyTorch ? "yes" : "no",
                        option.description);
  }
  return text;
}

}  // namespace snugfit::config
