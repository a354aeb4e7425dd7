#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace snugfit::replay {

enum class AllocatorKind : uint8_t { kSnugfit, kTorch, kTorchExpandable };

// Indexed by AllocatorKind.
inline constexpr std::array<std::string_view, 3> kAllocatorNames = {"snugfit", "torch",
                                                                    "torch-expandable"};

inline std::string_view get_allocator_name(AllocatorKind kind) {
  return kAllocatorNames[static_cast<size_t>(kind)];
}

// Throws std::invalid_argument for a name that is not in kAllocatorNames.
AllocatorKind parse_allocator(std::string_view name);

// Loads snugfit's adapter without installing it. Loading its dependency libtorch_cuda is slow, so
// call this once, before forking the passes.
void load_snugfit();

// Installs `kind` as PyTorch's CUDA allocator, at most once per process. snugfit behaves as with
// the preload library, or as with SNUGFIT=1 if `is_plugin_mode`.
void install_allocator(AllocatorKind kind, int device_count, bool is_plugin_mode);

}  // namespace snugfit::replay
