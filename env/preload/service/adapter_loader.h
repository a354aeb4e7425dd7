// Installs the adapter in a LibTorch program, or in a Python that lacks the snugfit package.
#pragma once

#include <filesystem>

namespace snugfit::preload {

// `torch_root` contains the running PyTorch's lib/. On failure, logs an error and changes nothing.
void install_adapter(const std::filesystem::path& torch_root);

}  // namespace snugfit::preload
