#include "tests/support/heap_fixture.h"

#include "allocator/common/log.h"

namespace snugfit::test {

HeapFixture::HeapFixture(const Options& options, const SnugfitSimConfig& config,
                         FreeMemoryCallback callback) {
  set_log_level(LogLevel::kOff);
  snugfit_sim_reset(&config);
  check_cuda(cudaSetDevice(0));
  side_stream = create_stream();
  third_stream = create_stream();
  heap_ = Heap::create(0, options, std::move(callback));
  set_has_hooks(true);
}

void* HeapFixture::allocate(std::size_t bytes, Stream stream) {
  void* block = nullptr;
  call_heap([&] { block = heap_->allocate(bytes, stream); });
  const std::size_t size = heap_->get_allocation_size(block);
  check_condition(size >= bytes && to_address(block) % kAlignment == 0,
                  "a block is smaller than requested or misaligned");
  check_condition(!live_blocks_.contains(block), "allocate returned the address of a live block");
  live_blocks_[block] = shadow_.add_allocation({to_address(block), to_address(block) + size}, 0);
  snugfit_sim_touch(stream, to_address(block), size);
  check_no_violations();
  return block;
}

void* HeapFixture::try_allocate(std::size_t bytes, Stream stream) {
  try {
    return allocate(bytes, stream);
  } catch (const OutOfMemoryError&) {
    return nullptr;
  }
}

void HeapFixture::free(void* block) {
  const ShadowMemory::Allocation allocation = live_blocks_.at(block);
  live_blocks_.erase(block);
  shadow_.remove_allocation(allocation);
  std::size_t size = 0;
  call_heap([&] { size = heap_->free(block); });
  check_condition(size == allocation.addresses.size(), "free did not return the size of the block");
}

void HeapFixture::read(void* block, Stream writer, Stream reader) {
  order_streams(writer, reader);
  snugfit_sim_read(reader, to_address(block), live_blocks_.at(block).addresses.size());
}

void HeapFixture::fragment_heap(std::size_t bytes) {
  std::vector<void*> blocks;
  while (void* block = try_allocate(bytes)) blocks.push_back(block);
  for (std::size_t index = 0; index < blocks.size(); index += 2) free(blocks[index]);
}

cudaGraphExec_t HeapFixture::capture(PoolId pool, Stream stream, const Action& work) {
  const auto is_captured = [stream](Stream candidate) { return candidate == stream; };
  call_heap([&] { heap_->begin_pool(pool, is_captured, true); });
  begin_capture(stream);
  work();
  cudaGraphExec_t graph = end_capture(stream);
  call_heap([&] { heap_->end_pool(pool); });
  return graph;
}

void HeapFixture::check_invariants() {
  heap_->check_consistency();
  check_no_violations();
  check_condition(snugfit_sim_counters().invalidated_captures == 0, "a capture was invalidated");
  std::size_t bytes = 0;
  for (const auto& [block, allocation] : live_blocks_) {
    shadow_.verify_allocation(allocation);
    bytes += allocation.addresses.size();
  }
  check_condition(std::cmp_equal(heap_->get_statistics().allocated.bytes[kAll].current, bytes),
                  "the allocated bytes statistic differs from the sum of the live blocks");
}

void HeapFixture::free_all_and_check_leaks() {
  check_invariants();
  while (!live_blocks_.empty()) free(live_blocks_.begin()->first);
  heap_->empty_cache();
  check_invariants();
  check_no_leaks();
  heap_.reset();
  check_condition(snugfit_sim_counters().live_events == 0, "events leaked");
}

}  // namespace snugfit::test
