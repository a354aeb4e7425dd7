// Many threads on one allocator. The simulator detects data races on the device, and
// ThreadSanitizer those on the host.
#include <atomic>
#include <future>
#include <thread>

#include "allocator/allocator.h"
#include "tests/support/backing_suite.h"

namespace snugfit::test {
namespace {

using std::chrono::hours;

// Repeats each task on its own thread until destruction.
class BackgroundTasks {
 public:
  ~BackgroundTasks() {
    is_stopping_ = true;
    for (std::future<void>& thread : threads_) EXPECT_NO_THROW(thread.get());
  }

  void repeat(HeapFixture::Action task) {
    threads_.push_back(std::async(std::launch::async, [this, task = std::move(task)] {
      do {
        task();
        std::this_thread::sleep_for(std::chrono::microseconds(200));
      } while (!is_stopping_);
    }));
  }

 private:
  std::atomic<bool> is_stopping_ = false;
  std::vector<std::future<void>> threads_;
};

void run_on_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::future<void>> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) {
    threads.push_back(std::async(std::launch::async, work, index));
  }
  for (std::future<void>& thread : threads) thread.get();
}

// Blocks that any thread may free.
class SharedBlocks {
 public:
  void* exchange(Random& random, void* block) { return random.pick(slots_).exchange(block); }
  bool free_all(Allocator& allocator) {
    bool has_freed = false;
    for (std::atomic<void*>& slot : slots_) {
      void* block = slot.exchange(nullptr);
      allocator.free(block);
      has_freed = has_freed || block != nullptr;
    }
    return has_freed;
  }

 private:
  std::array<std::atomic<void*>, 16> slots_{};
};

class Threads : public BackingTest {
 protected:
  void SetUp() override {
    Options heap_options = get_options();
    heap_options.idle_release = std::chrono::milliseconds(1);
    heap_options.has_hooks = true;
    allocator_ = Allocator::create(heap_options);
  }

  void TearDown() override {
    allocator_->stop_release_thread();
    shared_blocks_.free_all(*allocator_);
    allocator_->for_each_heap([](Heap& heap) {
      heap.empty_cache();
      heap.check_consistency();
    });
    check_no_violations();
    check_no_leaks();
  }

  // Returns null if out of memory.
  void* try_allocate_and_write(int device, std::size_t bytes, Stream stream) {
    try {
      void* block = allocator_->get_heap(device).allocate(bytes, stream);
      snugfit_sim_touch(stream, to_address(block), bytes);
      return block;
    } catch (const OutOfMemoryError&) {
      return nullptr;
    }
  }

  // Allocates on a new stream, and frees blocks that other threads allocated.
  void run_random_allocations(int seed, int device, int iteration_count) {
    Random random(seed);
    check_cuda(cudaSetDevice(device));
    Stream stream = create_stream();
    Stream reader = create_stream();
    for (int iteration = 0; iteration < iteration_count; ++iteration) {
      const std::size_t bytes =
          random.next_between(1, random.one_in(2) ? kMiB : kDeviceCapacity / 5);
      void* block = try_allocate_and_write(device, bytes, stream);
      if (block != nullptr && random.one_in(8)) {
        order_streams(stream, reader);
        snugfit_sim_read(reader, to_address(block), bytes);
        allocator_->get_heap(device).record_stream(block, device, reader);
      }
      allocator_->free(shared_blocks_.exchange(random, block));
      if (random.one_in(16)) snugfit_sim_finish_all();
    }
  }

  void repeat_idle_release(BackgroundTasks& background, int device) {
    background.repeat([this, device, clock = hours(1'000'000)]() mutable {
      allocator_->get_heap(device).release_idle(++clock);
    });
  }

  const HeapFixture fixture_;
  SharedBlocks shared_blocks_;
  std::unique_ptr<Allocator> allocator_;
};
INSTANTIATE_TEST_SUITE_P(, Threads, testing::Bool(), get_backing_name);

// These threads make no driver calls, so the simulator's lock cannot hide a race from
// ThreadSanitizer.
TEST_P(Threads, FastPathCountsEveryBlock) {
  constexpr int kIterationCount = 10'000;
  Heap& heap = allocator_->get_heap(0);
  run_on_threads(4, [&](int seed) {
    Random random(seed);
    for (int iteration = 0; iteration < kIterationCount; ++iteration) {
      allocator_->free(shared_blocks_.exchange(
          random, heap.allocate(random.next_between(1, 2 * kMiB), nullptr)));
      if (random.one_in(64)) heap.get_statistics();
    }
  });
  shared_blocks_.free_all(*allocator_);
  EXPECT_EQ(heap.get_statistics().allocated.count[kAll].total_removed, 4 * kIterationCount);
}

TEST_P(Threads, SnapshotsAreConsistentDuringAllocation) {
  BackgroundTasks background;
  background.repeat([&] {
    allocator_->for_each_heap([](Heap& heap) {
      heap.check_consistency();
      const Stat bytes = heap.get_statistics().allocated.bytes[kAll];
      EXPECT_EQ(bytes.total_added - bytes.total_removed, bytes.current);
      for (const SegmentInfo& segment : heap.get_segments()) {
        const BlockInfo& last = segment.blocks.back();
        EXPECT_EQ(last.address + last.size, segment.extent.end);
      }
    });
  });
  background.repeat([&] { allocator_->get_heap(0).empty_cache(); });
  background.repeat([&, uses_pages = false]() mutable {
    allocator_->get_heap(1).set_backing(uses_pages = !uses_pages, {});
  });
  repeat_idle_release(background, 1);
  run_on_threads(4, [&](int index) { run_random_allocations(index, index % 2, 600); });
}

TEST_P(Threads, CallbackMayReenterConcurrently) {
  std::atomic<int> call_count = 0;
  allocator_->set_free_memory_callback([&] {
    thread_local bool is_in_callback = false;
    if (is_in_callback || ++call_count % 4 != 0) return false;
    is_in_callback = true;
    const bool has_freed = shared_blocks_.free_all(*allocator_);
    allocator_->free(try_allocate_and_write(0, 3 * kMiB, nullptr));
    allocator_->get_heap(0).empty_cache();
    is_in_callback = false;
    return has_freed;
  });
  run_on_threads(3, [&](int index) { run_random_allocations(index, 0, 400); });
  EXPECT_GT(call_count, 4);
}

TEST_P(Threads, CustomAllocatorMayReenterHeap) {
  Heap& heap = allocator_->get_heap(0);
  std::atomic<int> allocate_count = 0;
  std::atomic<int> free_count = 0;
  const CustomSegmentAllocator reentrant{
      [&](std::size_t bytes) {
        ++allocate_count;
        heap.get_statistics();
        void* segment = nullptr;
        return cudaMalloc(&segment, bytes) == cudaSuccess ? segment : nullptr;
      },
      [&](void* segment) {
        heap.get_memory_usage();
        ++free_count;
        check_cuda(cudaFree(segment));
      }};
  {
    BackgroundTasks background;
    background.repeat([&] { heap.empty_cache(); });
    run_on_threads(3, [&](int index) {
      check_cuda(cudaSetDevice(0));
      Stream stream = create_stream();
      for (std::uint64_t iteration = 1; iteration <= 60; ++iteration) {
        const PoolId pool{index, iteration};
        heap.retain_pool(pool, reentrant);
        heap.begin_pool(pool, [stream](Stream candidate) { return candidate == stream; }, false);
        void* block = try_allocate_and_write(0, kDeviceCapacity / 5, stream);
        heap.end_pool(pool);
        heap.release_pool(pool);
        heap.release_pool(pool);
        allocator_->free(block);
      }
    });
  }
  heap.empty_cache();
  EXPECT_GE(allocate_count, 3 * 60);
  EXPECT_GT(free_count, 0);
}

TEST_P(Threads, IdleReleaseAndRecoveryKeepCaptureValid) {
  Heap& heap = allocator_->get_heap(0);
  Stream stream = fixture_.side_stream;
  std::atomic<int> empty_cache_count = 0;
  // Returns once a whole empty_cache() has run on the other thread.
  const auto wait_for_empty_cache = [&] {
    for (const int start = empty_cache_count; empty_cache_count < start + 2;) {
      std::this_thread::yield();
    }
  };
  BackgroundTasks background;
  repeat_idle_release(background, 0);
  background.repeat([&] {
    heap.empty_cache();
    ++empty_cache_count;
  });
  background.repeat([&, seed = 0]() mutable { run_random_allocations(++seed, 0, 8); });
  for (std::uint64_t iteration = 1; iteration <= 150; ++iteration) {
    const PoolId pool{iteration, 0};
    allocator_->free(try_allocate_and_write(0, kDeviceCapacity / 8, stream));
    wait_for_empty_cache();
    heap.begin_pool(pool, [stream](Stream candidate) { return candidate == stream; }, true);
    begin_capture(stream);
    allocator_->free(try_allocate_and_write(0, kDeviceCapacity / 16, stream));
    wait_for_empty_cache();
    cudaGraphExec_t graph = end_capture(stream);
    heap.end_pool(pool);
    check_cuda(cudaGraphLaunch(graph, stream));
    check_cuda(cudaGraphExecDestroy(graph));
    heap.release_pool(pool);
  }
  EXPECT_GT(snugfit_sim_counters().context_event_records, 0);
  EXPECT_EQ(snugfit_sim_counters().invalidated_captures, 0);
}

}  // namespace
}  // namespace snugfit::test
