#include "allocator/common/internal_allocation.h"

namespace snugfit {
namespace {

thread_local int internal_allocation_depth = 0;

}  // namespace

ScopedInternalAllocation::ScopedInternalAllocation() { ++internal_allocation_depth; }
ScopedInternalAllocation::~ScopedInternalAllocation() { --internal_allocation_depth; }
bool ScopedInternalAllocation::is_active_on_this_thread() { return internal_allocation_depth > 0; }

}  // namespace snugfit
