#include "allocator/report/block_groups.h"

#include <algorithm>
#include <functional>
#include <map>

namespace snugfit::report {
namespace {

constexpr std::size_t kMaxGroupCount = 10;

// `get_key` returns a block's (source, size) key. Blocks with an empty key are omitted.
template <typename GetKey>
std::vector<BlockGroup> find_largest_groups(std::span<const LiveBlock> blocks, GetKey get_key) {
  std::map<std::pair<std::string_view, std::size_t>, BlockGroup> groups_by_key;
  for (const LiveBlock& block : blocks) {
    const auto [source, block_bytes] = get_key(block);
    if (source.empty() && block_bytes == 0) continue;
    BlockGroup& group = groups_by_key[{source, block_bytes}];
    if (group.count++ == 0) {
      group.source = source;
      group.block_bytes = block_bytes;
    }
    group.bytes += block.requested_bytes;
  }
  std::vector<BlockGroup> groups;
  groups.reserve(groups_by_key.size());
  for (auto& entry : groups_by_key) groups.push_back(std::move(entry.second));
  std::ranges::stable_sort(groups, std::greater(), &BlockGroup::bytes);
  groups.resize(std::min(groups.size(), kMaxGroupCount));
  return groups;
}

}  // namespace

std::vector<BlockGroup> group_by_size(std::span<const LiveBlock> blocks) {
  return find_largest_groups(blocks, [](const LiveBlock& block) {
    return std::pair(std::string_view(), block.requested_bytes);
  });
}

std::vector<BlockGroup> group_by_source(std::span<const LiveBlock> blocks) {
  return find_largest_groups(blocks, [](const LiveBlock& block) {
    return std::pair(std::string_view(block.source), std::size_t{0});
  });
}

}  // namespace snugfit::report
