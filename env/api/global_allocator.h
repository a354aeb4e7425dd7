// The process-wide allocator, configured from the environment.
#pragma once

#include <string_view>

#include "allocator/allocator.h"
#include "allocator/common/export.h"

namespace snugfit {

// Created on first use, and never destroyed: tensors are freed during static destruction. Throws
// std::runtime_error for an invalid setting.
SNUGFIT_EXPORT Allocator& get_global_allocator();
// Null until get_global_allocator() has been called.
SNUGFIT_EXPORT Allocator* get_global_allocator_if_created();

// Throws UseAfterForkError in a child that was forked after a device was used. Call it before a
// driver call or a mutex that the heap's own check does not precede.
void throw_if_forked();

// NCCL registers the buffers of a captured collective as if each were one physical allocation, and
// can hang on pages. This sets NCCL_GRAPH_REGISTER=0, unless that variable is set. It calls
// setenv(), so it is for start-up only. Loading this library has the same effect.
SNUGFIT_EXPORT void disable_nccl_graph_registration();

// The options of SNUGFIT_CONF, as it was at the first call, and of `pytorch_settings` for the keys
// that it does not set. report_dir is left empty.
SNUGFIT_EXPORT Options parse_options(std::string_view pytorch_settings);

}  // namespace snugfit
