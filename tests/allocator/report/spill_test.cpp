#include <gmock/gmock.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <format>
#include <fstream>
#include <map>

#include "allocator/driver/host_memory.h"
#include "allocator/driver/memory.h"
#include "tests/allocator/report/simulated_heap.h"

namespace snugfit::report {
namespace {

namespace fs = std::filesystem;

class Spill : public SimulatedHeap {
 protected:
  Spill() {
    options.spill_bytes = kGiB;
    options.system_root = fake_root_;
    set_host_memory_mib(16000, 9000);
  }
  ~Spill() override { fs::remove_all(fake_root_); }

  void write_file(const std::string& name, const std::string& text) const {
    const fs::path file = fake_root_ / name;
    fs::create_directories(file.parent_path());
    std::ofstream(file) << text;
  }
  void set_host_memory_mib(std::size_t total, std::size_t available) const {
    write_file("proc/meminfo", std::format("MemTotal: {} kB\nMemFree: 1 kB\nMemAvailable: {} kB\n",
                                           total * 1024, available * 1024));
  }
  std::size_t get_host_available_mib() const {
    return driver::get_available_host_bytes(fake_root_) / kMiB;
  }

  static std::size_t get_host_page_bytes() { return snugfit_sim_counters().host_page_bytes; }

 private:
  // The only directory that is written or removed. Never options.system_root, which defaults to
  // "/".
  const fs::path fake_root_ =
      fs::path(testing::TempDir()) / std::format("snugfit-host-{}", getpid());
};

TEST_F(Spill, IsOffByDefault) {
  options.spill_bytes = Options().spill_bytes;
  create_heap(256);
  EXPECT_THROW(allocate_and_write(258 * kMiB), OutOfMemoryError);
  EXPECT_EQ(get_host_page_bytes(), 0);
}

TEST_F(Spill, GrantsTheCpuAccessToHostPages) {
  create_heap(256);
  allocate_and_write(200 * kMiB);
  const Address partly_on_host = test::to_address(allocate_and_write(100 * kMiB));
  const Address wholly_on_host = test::to_address(allocate_and_write(20 * kMiB));
  int host_byte_count = 0;
  for (const Address byte : {partly_on_host, partly_on_host + 100 * kMiB - 1, wholly_on_host}) {
    const driver::Handle page = driver::retain_page(byte);
    if (!driver::get_page_kind(page).host_node) continue;
    ++host_byte_count;
    const CUmemLocation host{CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
    unsigned long long flags = 0;
    test::check_cuda(cuMemGetAccess(&flags, &host, byte));
    EXPECT_EQ(flags, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  }
  EXPECT_EQ(host_byte_count, 2);
}

TEST_F(Spill, SpillsOnlyTheShortfallAndWarnsOnce) {
  create_heap(256);
  allocate_and_write(200 * kMiB);
  testing::internal::CaptureStderr();
  allocate_and_write(100 * kMiB);
  const std::size_t first_spill_bytes = get_host_page_bytes();
  allocate_and_write(20 * kMiB);
  const std::string stderr_text = testing::internal::GetCapturedStderr();
  EXPECT_EQ(first_spill_bytes, 44 * kMiB);
  EXPECT_EQ(get_host_page_bytes(), 64 * kMiB);
  EXPECT_EQ(get_reserved_bytes(), 256 * kMiB);
  EXPECT_THAT(stderr_text, testing::HasSubstr("warning: GPU 0 is full, so tensors are spilling"));
  EXPECT_EQ(std::ranges::count(stderr_text, '\n'), 1);
}

TEST_F(Spill, PreservesDataAt125PercentOfCapacity) {
  config.real_bytes = 1;
  options.spill_bytes = 96 * kMiB;
  create_heap(256);
  test::Random random(4);
  std::map<char*, std::size_t> live;
  std::size_t live_bytes = 0;
  // Each block stores its own address every 256 KiB and at its end.
  const auto for_each_marker = [](char* block, std::size_t size, const auto& visit) {
    for (std::size_t offset = 0; offset < size; offset += 256 * kKiB)
      visit(reinterpret_cast<char**>(block + offset));
    visit(reinterpret_cast<char**>(block + size) - 1);
  };
  for (int iteration = 0; iteration < 600; ++iteration) {
    const std::size_t size = kAlignment * random.next_between(1, random.one_in(2) ? 2048 : 80000);
    while (live_bytes + size > 320 * kMiB) {
      const auto victim =
          std::next(live.begin(), static_cast<long>(random.next_below(live.size())));
      for_each_marker(victim->first, victim->second,
                      [&](char** marker) { ASSERT_EQ(*marker, victim->first); });
      heap->free(victim->first);
      live_bytes -= victim->second;
      live.erase(victim);
    }
    auto* block = static_cast<char*>(allocate_and_write(size));
    for_each_marker(block, size, [&](char** marker) { *marker = block; });
    live[block] = size;
    live_bytes += size;
    heap->check_consistency();
  }
  EXPECT_GT(heap->get_lifetime_stats().peak_live_bytes, 319 * kMiB);
}

TEST_F(Spill, PrefersDevicePagesToIdleHostPages) {
  create_heap(256);
  void* resident = allocate_and_write(256 * kMiB);
  for (void* spilled : {allocate_and_write(100 * kMiB), allocate_and_write(kKiB)})
    heap->free(spilled);
  heap->free(resident);
  stream = test::create_stream();
  allocate_and_write(kKiB);
  allocate_and_write(100 * kMiB);
  EXPECT_GE(get_host_page_bytes(), 100 * kMiB);
  EXPECT_EQ(heap->get_memory_usage().spilled_bytes, 0);
}

TEST_F(Spill, ReleasesIdleHostPagesAndReportsLiveOnes) {
  options.idle_release.reset();
  create_heap(256);
  void* resident = allocate_and_write(256 * kMiB);
  void* temporary = allocate_and_write(100 * kMiB);
  allocate_and_write(30 * kMiB);
  heap->free(temporary);
  heap->free(resident);
  idle_for(4s);
  EXPECT_EQ(get_host_page_bytes(), 30 * kMiB);
  EXPECT_EQ(heap->get_memory_usage().spilled_bytes, 30 * kMiB);
  EXPECT_EQ(get_reserved_bytes(), 256 * kMiB);
}

TEST_F(Spill, KeepsHostPagesThatALoopReuses) {
  create_heap(256);
  for (int iteration = 0; iteration < 200; ++iteration) {
    heap->free(allocate_and_write(320 * kMiB));
    idle_for(4s);
  }
  const std::chrono::microseconds driver_time(snugfit_sim_counters().modelled_memory_us);
  EXPECT_LT(driver_time, 200 * Duration(4s) / 1000);
}

TEST_F(Spill, PlacesNoSlabInHostPages) {
  create_heap(256);
  allocate_and_write(256 * kMiB);
  allocate_and_write(100 * kMiB);
  allocate_and_write(kKiB);
  EXPECT_EQ(heap->get_statistics().reserved.bytes[kSmall].peak, 0);
  EXPECT_EQ(heap->get_memory_usage().spilled_bytes, 100 * kMiB + kKiB);
}

TEST_F(Spill, NeverServesAPrivatePoolOrACapture) {
  create_heap(256);
  allocate_and_write(200 * kMiB);
  heap->begin_pool({1, 0}, [&](Stream request_stream) { return request_stream == stream; }, false);
  EXPECT_THROW(allocate_and_write(100 * kMiB), OutOfMemoryError);
  heap->end_pool({1, 0});
  test::begin_capture(stream);
  EXPECT_THROW(allocate_and_write(100 * kMiB), OutOfMemoryError);
  test::end_capture(stream);
  EXPECT_EQ(get_host_page_bytes(), 0);
}

TEST_F(Spill, ExcludesHostPagesFromLargestAvailableBlock) {
  create_heap(256);
  allocate_and_write(256 * kMiB);
  heap->free(allocate_and_write(100 * kMiB));
  EXPECT_EQ(get_host_page_bytes(), 100 * kMiB);
  EXPECT_EQ(heap->get_largest_available_size(), 0);
}

TEST_F(Spill, CoversLimitAndUnusableDeviceMemory) {
  config.unusable_tail_bytes = 10 * kMiB;
  create_heap(256);
  heap->free(allocate_and_write(256 * kMiB));
  EXPECT_EQ(get_host_page_bytes(), 10 * kMiB);
  heap->empty_cache();
  heap->set_limit({100 * kMiB, {}});
  allocate_and_write(150 * kMiB);
  EXPECT_EQ(get_reserved_bytes(), 100 * kMiB);
  EXPECT_EQ(get_host_page_bytes(), 50 * kMiB);
}

TEST_F(Spill, RespectsSpillLimitAndAvailableHostMemory) {
  options.spill_bytes = 64 * kMiB;
  create_heap(256);
  EXPECT_THROW(allocate_and_write(322 * kMiB), OutOfMemoryError);
  set_host_memory_mib(1600, 140);
  EXPECT_THROW(allocate_and_write(298 * kMiB), OutOfMemoryError);
  EXPECT_EQ(get_reserved_bytes() + get_host_page_bytes(), 0);
  allocate_and_write(296 * kMiB);
  EXPECT_EQ(get_host_page_bytes(), 40 * kMiB);
}

TEST_F(Spill, AvailableHostMemoryIsMinimumOverAncestorCgroups) {
  EXPECT_EQ(get_host_available_mib(), 8000);
  const auto format_mib = [](std::size_t count) { return std::to_string(count * kMiB); };
  write_file("proc/self/cgroup", "0::/jobs/mine\n");
  write_file("sys/fs/cgroup/jobs/mine/memory.max", "max\n");
  write_file("sys/fs/cgroup/jobs/memory.max", format_mib(3200));
  write_file("sys/fs/cgroup/jobs/memory.current", format_mib(2500));
  write_file("sys/fs/cgroup/jobs/memory.stat", "active_file 7\ninactive_file " + format_mib(500));
  EXPECT_EQ(get_host_available_mib(), 1000);

  // cgroup v1 in a container, where the cgroup's directory is the mount point.
  write_file("proc/self/cgroup", "5:cpu:/docker/abc\n4:memory:/docker/abc\n");
  write_file("sys/fs/cgroup/memory/memory.limit_in_bytes", format_mib(1600));
  write_file("sys/fs/cgroup/memory/memory.usage_in_bytes", format_mib(1200));
  EXPECT_EQ(get_host_available_mib(), 300);
  write_file("proc/meminfo", "");
  EXPECT_EQ(get_host_available_mib(), 0);
}

TEST_F(Spill, LogsErrorAtFirstRequestWithoutHostPageSupport) {
  config.absent = kSimHostPages;
  create_heap(256);
  testing::internal::CaptureStderr();
  allocate_and_write(kKiB);
  EXPECT_THAT(
      testing::internal::GetCapturedStderr(),
      testing::HasSubstr("error: spill is set, but nothing on GPU 0 can spill: the driver"));
  EXPECT_THROW(allocate_and_write(256 * kMiB), OutOfMemoryError);
  EXPECT_TRUE(heap->get_memory_usage().is_host_vmm_unsupported);
}

}  // namespace
}  // namespace snugfit::report
