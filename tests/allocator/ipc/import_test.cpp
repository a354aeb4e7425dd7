// The cost and the lifetime of imported pages.
#include <vector>

#include "allocator/ipc/client.h"
#include "tests/allocator/ipc/fixture.h"

namespace snugfit::test {
namespace {

std::uint64_t count_imports() { return snugfit_sim_calls("cuMemImportFromShareableHandle"); }
std::uint64_t count_mappings() { return snugfit_sim_counters().live_mappings; }

// Waits until the background thread has called `function_name` several times. Returns false on
// timeout.
bool wait_for_polls(const char* function_name) {
  const std::uint64_t start = snugfit_sim_calls(function_name);
  return wait_until([&] { return snugfit_sim_calls(function_name) >= start + 3; });
}

using IpcImport = IpcFixture;

TEST_F(IpcImport, ImportsEachPageOnce) {
  std::vector<std::shared_ptr<char>> imports;
  const std::uint64_t imports_before = count_imports();
  // Small blocks share a page, and the others also straddle page boundaries.
  for (const auto& [bytes, count] : {std::pair{kKiB, 900}, {3 * kMiB, 20}}) {
    for (int index = 0; index < count; ++index) {
      const auto value = static_cast<char>(index);
      imports.push_back(import_block(export_block(allocate_block(bytes, value))));
      ASSERT_EQ(imports.back().get()[0], value);
      ASSERT_EQ(imports.back().get()[bytes - 1], value);
    }
  }
  const std::uint64_t page_count = exporting_heap.get_statistics().reserved.count[kAll].current;
  EXPECT_LE(count_imports() - imports_before, page_count);
  EXPECT_LE(count_mappings(), 4 * page_count);
}

TEST_F(IpcImport, MapsABlockOfMorePagesThanOneMessageLists) {
  const std::string handle_bytes = export_block(allocate_block(2 * kGiB, 7));
  ASSERT_GT(ipc::request_page_list(decode_handle(handle_bytes)).size(), ipc::PageList::kCapacity);
  EXPECT_EQ(import_block(handle_bytes).get()[2 * kGiB - 1], 7);
}

TEST_F(IpcImport, ReleaseNeitherWaitsNorFencesNorUnmaps) {
  const std::string handle_bytes = export_block(allocate_block(512 * kMiB));
  import_block(handle_bytes);
  const SnugfitSimCounters before = snugfit_sim_counters();
  for (int iteration = 0; iteration < 3; ++iteration) {
    snugfit_sim_read(create_stream(), to_address(import_block(handle_bytes).get()), kKiB);
  }
  ASSERT_TRUE(wait_for_polls("cuMemGetAddressRange"));
  const SnugfitSimCounters after = snugfit_sim_counters();
  EXPECT_EQ(after.host_waits, before.host_waits);
  EXPECT_EQ(after.context_event_records, before.context_event_records);
  EXPECT_EQ(after.memory_calls, before.memory_calls);
}

TEST_F(IpcImport, UnmapSynchronizesOnceAndKeepsLiveImports) {
  const auto live_import = import_block(export_block(allocate_block(32 * kMiB, 5)));
  const std::array blocks{allocate_block(32 * kMiB), allocate_block(32 * kMiB)};
  const SnugfitSimCounters before = snugfit_sim_counters();
  for (void* block : blocks) {
    snugfit_sim_read(create_stream(), to_address(import_block(export_block(block)).get()), kKiB);
  }
  importer.unmap_released_imports();
  importer.unmap_released_imports();
  EXPECT_EQ(count_mappings(), before.live_mappings);
  EXPECT_EQ(snugfit_sim_counters().host_waits, before.host_waits + 1);
  EXPECT_EQ(*live_import, 5);
}

TEST_F(IpcImport, UnmapsReleasedPagesAfterTheCurrentStream) {
  void* block = allocate_block(kKiB);
  Stream stream = create_stream();
  auto imported = import_block(export_block(block), stream);
  free_block(block);
  exporting_heap.empty_cache();
  snugfit_sim_read(stream, to_address(imported.get()), kKiB);
  const SnugfitSimCounters before = snugfit_sim_counters();
  imported.reset();

  ASSERT_TRUE(wait_for_polls("cuEventQuery"));
  EXPECT_EQ(count_mappings(), 1);
  snugfit_sim_finish_stream(stream);
  EXPECT_TRUE(wait_until([] { return snugfit_sim_counters().live_handles == 0; }));
  EXPECT_EQ(snugfit_sim_counters().host_waits, before.host_waits);
  EXPECT_EQ(snugfit_sim_counters().context_event_records, before.context_event_records);
}

TEST_F(IpcImport, KeepsAnotherLibrarysCaptureValid) {
  void* block = allocate_block(kKiB);
  auto imported = import_block(export_block(block), create_stream());
  free_block(block);
  exporting_heap.empty_cache();
  Stream capture_stream = create_stream();
  begin_capture(capture_stream);
  imported.reset();
  EXPECT_TRUE(wait_until([] { return snugfit_sim_counters().live_handles == 0; }));
  check_cuda(cudaGraphExecDestroy(end_capture(capture_stream)));
}

// An extension can enable peer access without this Importer's knowledge, even under the preload
// library, which has its own Importer.
TEST_F(IpcImport, PeerCanReadEveryPageWithoutGrant) {
  constexpr std::size_t kBytes = 64 * kMiB;
  const std::string handle_bytes = export_block(allocate_block(kBytes));
  ASSERT_GT(ipc::request_page_list(decode_handle(handle_bytes)).size(), 1);
  const auto imported = import_block(handle_bytes);
  check_cuda(cudaSetDevice(1));
  snugfit_sim_read(nullptr, to_address(imported.get()), kBytes);
  snugfit_sim_finish_all();
  check_cuda(cudaSetDevice(0));
  EXPECT_EQ(snugfit_sim_breach_count(), 0) << snugfit_sim_breach_message(0);
}

TEST_F(IpcImport, FailedImportLeaksNothing) {
  const std::string handle_bytes = export_block(allocate_block(32 * kMiB, 3));
  const SnugfitSimCounters before = snugfit_sim_counters();
  for (const auto& [function_name, call_number] : {std::pair{"cuMemExportToShareableHandle", 2},
                                                   {"cuMemImportFromShareableHandle", 2},
                                                   {"cuMemAddressReserve", 1},
                                                   {"cuMemMap", 2},
                                                   {"cuMemSetAccess", 1}}) {
    snugfit_sim_fail(function_name, call_number, CUDA_ERROR_OUT_OF_MEMORY, 0);
    expect_import_error(handle_bytes, function_name);
    const SnugfitSimCounters after = snugfit_sim_counters();
    EXPECT_EQ(after.live_mappings, before.live_mappings) << function_name;
    EXPECT_EQ(after.live_handles, before.live_handles) << function_name;
    EXPECT_EQ(after.reserved_address_bytes, before.reserved_address_bytes) << function_name;
  }
  EXPECT_EQ(*import_block(handle_bytes), 3);
}

TEST_F(IpcImport, SurvivesADeviceReset) {
  const std::string handle_bytes = export_block(allocate_block(kKiB, 6));
  auto imported = import_block(handle_bytes);
  import_block(handle_bytes);  // Records an event, which the reset destroys.
  check_cuda(cudaDeviceReset());
  EXPECT_EQ(*import_block(handle_bytes), 6);
  imported.reset();
  free_block(to_pointer(decode_handle(handle_bytes).block.begin));
  exporting_heap.empty_cache();
  EXPECT_TRUE(wait_until([] { return snugfit_sim_counters().live_handles == 0; }));
}

TEST_F(IpcImport, ThreadsImportAndReleaseConcurrently) {
  const std::array handles{export_block(allocate_block(kKiB, 1)),
                           export_block(allocate_block(9 * kMiB, 1))};
  std::array<std::jthread, 3> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (std::size_t iteration = 0; iteration < 50; ++iteration) {
        EXPECT_EQ(*import_block(handles.at(iteration % 2)), 1);
        if (iteration % 5 == 0) importer.unmap_released_imports();
      }
    });
  }
}

}  // namespace
}  // namespace snugfit::test
