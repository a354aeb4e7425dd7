// An exporter and an importer in one process, which still communicate through the socket.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <functional>
#include <set>
#include <thread>

#include "allocator/ipc/exporter.h"
#include "allocator/ipc/importer.h"
#include "allocator/ipc/protocol.h"
#include "tests/support/simulator_helpers.h"

namespace snugfit::test {

inline ipc::IpcHandle decode_handle(const std::string& handle_bytes) {
  ipc::IpcHandle handle;
  std::memcpy(&handle, handle_bytes.data(), sizeof handle);
  return handle;
}

inline std::string encode_handle(const ipc::IpcHandle& handle) {
  return {reinterpret_cast<const char*>(&handle), sizeof handle};
}

// The deadline only turns a hang into a failure.
inline bool wait_until(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

class IpcFixture : public testing::Test {
 protected:
  // The server thread outlives every test, so its heap and the simulator's state must too.
  static Heap& get_exporting_heap() {
    static Heap* const heap = [] {
      SnugfitSimConfig config = make_two_device_config(8 * kGiB);
      config.real_bytes = 1;
      snugfit_sim_reset(&config);
      return Heap::create(0, Options()).release();
    }();
    return *heap;
  }

  void TearDown() override {
    importer.unmap_released_imports();
    for (void* block : live_blocks_) exporting_heap.free(block);
    exporting_heap.empty_cache();
    check_no_violations();
    EXPECT_EQ(snugfit_sim_counters().live_mappings, 0);
    EXPECT_EQ(snugfit_sim_counters().live_handles, 0);
  }

  // Writes `value` to the block's first and last byte.
  void* allocate_block(std::size_t bytes, char value = 0) {
    auto* block = static_cast<char*>(exporting_heap.allocate(bytes, nullptr));
    live_blocks_.insert(block);
    block[0] = block[bytes - 1] = value;
    return block;
  }

  void free_block(void* block) {
    live_blocks_.erase(block);
    exporting_heap.free(block);
  }

  std::string export_block(void* block) { return ipc::export_block(exporting_heap, block); }

  std::shared_ptr<char> import_block(const std::string& handle_bytes, Stream stream = nullptr) {
    return std::static_pointer_cast<char>(
        importer.import_block(importing_heap, handle_bytes, [stream] { return stream; }));
  }

  void expect_import_error(const std::string& handle_bytes, const std::string& expected_message) {
    EXPECT_THAT([&] { import_block(handle_bytes); },
                testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr(expected_message)));
  }

  Heap& exporting_heap = get_exporting_heap();
  std::unique_ptr<Heap> importing_heap_owner = Heap::create(0, Options());
  Heap& importing_heap = *importing_heap_owner;
  ipc::Importer importer;

 private:
  std::set<void*> live_blocks_;
};

}  // namespace snugfit::test
