#pragma once

#include "allocator/placement/address_table.h"
#include "allocator/pool/pool_registry.h"

namespace snugfit {

// Throws std::logic_error if the blocks, indexes and counters disagree. Visits every block.
void check_heap_consistency(const PoolRegistry& pools, AddressTable& live_blocks,
                            const Counters& counters);

}  // namespace snugfit
