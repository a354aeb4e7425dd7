// Pages, slabs and segments that are wholly free, yet split among the free lists of several
// streams.
#pragma once

#include <functional>

#include "allocator/pool/pool.h"

namespace snugfit {

bool has_split_units(Pool& pool);
// Makes each such unit part of one free block, so that it can be released, if `is_eligible` accepts
// all its blocks. Other free memory stays with its stream.
void merge_split_units(Pool& pool, BlockRecordPool& records,
                       const std::function<bool(const Block*)>& is_eligible);

}  // namespace snugfit
