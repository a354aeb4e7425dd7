#include "torch_plugin/adapter/settings.h"

#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/util/env.h>

#include <algorithm>
#include <format>
#include <string_view>
#include <vector>

#include "env/api/global_allocator.h"

namespace snugfit::adapter {
namespace {

using TorchConfig = c10::CachingAllocator::AcceleratorAllocatorConfig;
using TorchCudaConfig = c10::cuda::CUDACachingAllocator::CUDAAllocatorConfig;

// Programs save PyTorch's settings string and restore it later. The entry that snugfit adds is
// repeated, which PyTorch ignores, so that it differs from one that the user wrote.
constexpr std::string_view kImplicitExpandableEntry =
    "expandable_segments:True,expandable_segments:True";

// The value of the last entry for `key`.
std::optional<std::string> find_value(const std::string& text, std::string_view key) {
  const c10::CachingAllocator::ConfigTokenizer tokens(text);
  std::optional<std::string> value;
  for (std::size_t index = 0; index + 2 < tokens.size(); ++index) {
    if (tokens[index] == key) value = tokens[index + 2];
  }
  return value;
}

// PyTorch accepts less than 20 MiB only with a smaller large_segment_size_mb, which snugfit lacks.
std::size_t convert_split_size_to_mib(std::size_t bytes) {
  return std::max<std::size_t>(bytes >> 20, 20);
}

// `divisions` has one element for each power of two from 1 MiB. The last covers all larger sizes.
std::string format_rounding(const std::vector<std::size_t>& divisions) {
  std::string text = "[";
  for (std::size_t index = 0; index < divisions.size(); ++index) {
    text += std::format("{}:{},", std::size_t{1} << index, divisions[index]);
  }
  return text + std::format(">:{}]", divisions.back());
}

// PyTorch has already reset or kept each value that its latest settings string omits.
std::string format_parsed_settings() {
  std::string text =
      std::format("max_split_size_mb:{},max_non_split_rounding_mb:{}",
                  convert_split_size_to_mib(TorchConfig::max_split_size()),
                  convert_split_size_to_mib(TorchConfig::max_non_split_rounding_size()));
  if (const double threshold = TorchConfig::garbage_collection_threshold(); threshold > 0) {
    text += std::format(",garbage_collection_threshold:{}", threshold);
  }
  if (const double fraction = TorchCudaConfig::per_process_memory_fraction(); fraction < 1) {
    text += std::format(",per_process_memory_fraction:{}", fraction);
  }
  const std::vector<std::size_t>& divisions = TorchConfig::roundup_power2_divisions();
  if (std::ranges::max(divisions) > 1) {
    text += ",roundup_power2_divisions:" + format_rounding(divisions);
  }
  // PyTorch's default is false and snugfit's is true, so only a value in the string applies.
  if (find_value(TorchConfig::last_allocator_settings(), "expandable_segments")) {
    text += std::format(",expandable_segments:{}", TorchConfig::use_expandable_segments());
  }
  return text;
}

}  // namespace

std::optional<std::string> read_settings_variable() {
  const auto text = c10::utils::get_env("PYTORCH_CUDA_ALLOC_CONF");
  return text ? text : c10::utils::get_env("PYTORCH_ALLOC_CONF");
}

bool requests_native_backend(const std::string& text) {
  return find_value(text, "backend") == "native";
}

Options read_options() { return parse_options(format_parsed_settings()); }

void publish_expandable_segments(bool is_expandable) {
  if (TorchConfig::use_expandable_segments() == is_expandable) return;
  std::string text = TorchConfig::last_allocator_settings();
  const std::size_t last_index = text.find_last_not_of(" \t\r\n");
  if (last_index != text.npos && text[last_index] != ',') text += ',';
  text += is_expandable ? kImplicitExpandableEntry : "expandable_segments:False";
  TorchConfig::instance().parseArgs(text);
}

std::optional<bool> find_explicit_expandable_segments(const std::string& text) {
  if (!find_value(text, "expandable_segments")) return std::nullopt;
  const std::size_t index = text.find(kImplicitExpandableEntry);
  const std::string user_text =
      index == text.npos ? text : text.substr(index + kImplicitExpandableEntry.size());
  return find_value(user_text, "expandable_segments") == "True";
}

}  // namespace snugfit::adapter
