// Translates the settings that PyTorch has parsed into snugfit's options.
#pragma once

#include <optional>
#include <string>

#include "allocator/common/options.h"

namespace snugfit::adapter {

// The value of the first of PYTORCH_CUDA_ALLOC_CONF and PYTORCH_ALLOC_CONF that is set.
std::optional<std::string> read_settings_variable();

// Whether `text`, in PyTorch's syntax, contains backend:native.
bool requests_native_backend(const std::string& text);

// SNUGFIT_CONF, and PyTorch's parsed values for the options that it does not set.
Options read_options();

// Sets expandable_segments in PyTorch's settings, where libraries that cannot use virtual memory
// read and disable it. Does not call PyTorch's parser hook.
void publish_expandable_segments(bool is_expandable);

// Whether the user wrote expandable_segments:True in `text`, as opposed to False or the entry that
// publish_expandable_segments() added. Empty if `text` does not have the key.
std::optional<bool> find_explicit_expandable_segments(const std::string& text);

}  // namespace snugfit::adapter
