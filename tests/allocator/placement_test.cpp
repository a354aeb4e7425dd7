#include <gtest/gtest.h>

#include <vector>

#include "allocator/placement/address_table.h"
#include "allocator/placement/free_list.h"
#include "tests/support/simulator_helpers.h"

namespace snugfit::test {
namespace {

class Placement : public testing::Test {
 protected:
  static constexpr Extent kRegion{kGiB, 2 * kGiB};

  Placement() {
    block_allocator_.reserve(10'000);
    free_list_.insert_and_coalesce(block_allocator_.create_region(kRegion, BlockState::kLive), 0);
  }

  // Allocates a second block after it, so that it does not coalesce when it is freed.
  Block* allocate_isolated(std::size_t size) {
    Block* block = free_list_.allocate_best_fit(size);
    free_list_.allocate_best_fit(kAlignment);
    return block;
  }

  BlockRecordPool block_allocator_;
  FreeList free_list_{block_allocator_};
};

TEST_F(Placement, AllocatesSmallestFreeBlockThatFits) {
  const std::vector<Block*> blocks = {allocate_isolated(9 * kMiB), allocate_isolated(3 * kMiB),
                                      allocate_isolated(5 * kMiB + kAlignment),
                                      allocate_isolated(5 * kMiB)};
  std::vector<Address> starts;
  starts.reserve(blocks.size());
  for (Block* block : blocks) starts.push_back(free_list_.insert_and_coalesce(block, 0)->address);
  EXPECT_EQ(free_list_.allocate_best_fit(5 * kMiB + kAlignment)->address, starts[2]);
  EXPECT_EQ(free_list_.allocate_best_fit(4 * kMiB)->address, starts[3]);
  EXPECT_EQ(free_list_.allocate_best_fit(4 * kMiB)->address, starts[0]);
  EXPECT_EQ(free_list_.allocate_best_fit(kRegion.size()), nullptr);
}

TEST_F(Placement, VisitsLargestFreeBlocksFirst) {
  const std::vector<Block*> blocks = {allocate_isolated(3 * kMiB), allocate_isolated(40 * kMiB),
                                      allocate_isolated(kKiB), allocate_isolated(5 * kMiB)};
  free_list_.allocate_best_fit(free_list_.get_free_bytes());
  for (Block* block : blocks) free_list_.insert_and_coalesce(block, 0);
  const auto get_visited_sizes = [&](std::size_t max_count) {
    std::vector<std::size_t> sizes;
    free_list_.get_index().for_each_descending(kMiB, [&](const Block* free_block) {
      sizes.push_back(free_block->size / kMiB);
      return sizes.size() < max_count;
    });
    return sizes;
  };
  EXPECT_EQ(get_visited_sizes(9), (std::vector<std::size_t>{40, 5, 3}));
  EXPECT_EQ(get_visited_sizes(2), (std::vector<std::size_t>{40, 5}));
}

TEST_F(Placement, CoalescedBlockHasLatestFreeEpoch) {
  for (const std::size_t latest : {0, 1, 2}) {
    const std::vector<Block*> blocks = {free_list_.allocate_best_fit(kMiB),
                                        free_list_.allocate_best_fit(kMiB),
                                        allocate_isolated(kMiB)};
    const Block* free_block = nullptr;
    for (const std::size_t index : {0, 2, 1}) {
      free_block = free_list_.insert_and_coalesce(blocks[index], index == latest ? 9 : 1);
    }
    EXPECT_EQ(free_block->free_epoch, 9);
    EXPECT_EQ(free_list_.allocate_best_fit(3 * kMiB), free_block);
  }
}

TEST_F(Placement, BlocksOfDifferentFreeListsDoNotCoalesce) {
  FreeList other(block_allocator_);
  Block* first = free_list_.allocate_best_fit(kMiB);
  EXPECT_EQ(other.insert_and_coalesce(first, 0)->size, kMiB);
  EXPECT_EQ(free_list_.transfer_block(first)->extent(), kRegion);
  EXPECT_EQ(other.get_free_bytes(), 0);
}

TEST_F(Placement, FindsAndCoalescesThousandsOfBlocks) {
  Random random(1);
  AddressTable table;
  std::vector<Address> live;
  for (int count = 0; count < 9000; ++count) {
    Block* block = free_list_.allocate_best_fit(random.next_between(1, 200) * kAlignment);
    table.reserve(live.size());
    table.insert(block);
    live.push_back(block->address);
  }
  EXPECT_EQ(*table.find(live.front() + 1), nullptr);
  for (; !live.empty(); live.pop_back()) {
    std::swap(random.pick(live), live.back());
    Block** slot = table.find(live.back());
    Block* block = *slot;
    ASSERT_NE(block, nullptr);
    AddressTable::erase(slot);
    free_list_.insert_and_coalesce(block, 0);
  }
  ASSERT_EQ(free_list_.get_free_blocks().size(), 1);
  EXPECT_EQ(free_list_.get_free_blocks().front()->extent(), kRegion);
}

}  // namespace
}  // namespace snugfit::test
