// Handles the driver's pointer queries for a block in pages as for one cudaMalloc allocation.
#pragma once

#include "env/preload/service/paged_block_finder.h"

namespace snugfit::preload {

// Each forwards the call, and replaces the results that differ for a block in pages.
int get_address_range(Call& call, const PagedBlockFinder& finder);
int get_pointer_attribute(Call& call, const PagedBlockFinder& finder);
int get_pointer_attributes(Call& call, const PagedBlockFinder& finder);
int set_pointer_attribute(Call& call, const PagedBlockFinder& finder);

}  // namespace snugfit::preload
