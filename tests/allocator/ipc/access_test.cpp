// What a handle gives access to.
#include "allocator/ipc/client.h"
#include "tests/allocator/ipc/fixture.h"

namespace snugfit::test {
namespace {

using IpcAccess = IpcFixture;

TEST_F(IpcAccess, HandleIsStableAndNamesTheBlockSize) {
  void* block = allocate_block(3 * kKiB);
  const std::string handle_bytes = export_block(block);
  EXPECT_EQ(export_block(block), handle_bytes);
  EXPECT_LE(handle_bytes.size(), sizeof(CUipcMemHandle));
  EXPECT_TRUE(ipc::is_ipc_handle(handle_bytes));
  EXPECT_EQ(ipc::get_block_bytes(handle_bytes), 3 * kKiB);
  EXPECT_THROW(ipc::get_block_bytes(handle_bytes.substr(0, 20)), UsageError);
  EXPECT_THROW(export_block(static_cast<char*>(block) + 1), UsageError);
}

TEST_F(IpcAccess, RejectsHandleWithAnyByteChanged) {
  const std::string handle_bytes = export_block(allocate_block(kKiB));
  const auto cached_import = import_block(handle_bytes);
  for (std::size_t index = 0; index < handle_bytes.size(); ++index) {
    std::string edited = handle_bytes;
    edited[index] = static_cast<char>(edited[index] ^ 1);
    expect_import_error(edited, "cannot open");
  }
}

TEST_F(IpcAccess, RejectsRangeOfAnotherBlock) {
  ipc::IpcHandle handle = decode_handle(export_block(allocate_block(32 * kMiB)));
  void* other = allocate_block(32 * kMiB);
  handle.block = {to_address(other), to_address(other) + exporting_heap.get_allocation_size(other)};
  expect_import_error(encode_handle(handle), "handle is corrupt");
  ASSERT_EQ(decode_handle(export_block(other)).block, handle.block);
  expect_import_error(encode_handle(handle), "handle is corrupt");
}

TEST_F(IpcAccess, RejectsPagesOfAnotherBlock) {
  const ipc::IpcHandle handle = decode_handle(export_block(allocate_block(32 * kMiB)));
  const auto pages = ipc::request_page_list(decode_handle(export_block(allocate_block(32 * kMiB))));
  EXPECT_THAT([&] { ipc::request_descriptors(handle, std::span(pages).last(1)); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("does not belong")));
}

TEST_F(IpcAccess, RejectsFreedBlockWhosePagesAreCached) {
  void* block = allocate_block(kKiB);
  const std::string handle_bytes = export_block(block);
  import_block(handle_bytes);
  free_block(block);
  expect_import_error(handle_bytes, "has freed it");
}

TEST_F(IpcAccess, DistinguishesNewPagesAtTheSameAddress) {
  void* old_block = allocate_block(32 * kMiB, 1);
  const std::string old_handle = export_block(old_block);
  const auto old_import = import_block(old_handle);
  free_block(old_block);
  exporting_heap.empty_cache();
  void* new_block = allocate_block(32 * kMiB, 2);
  ASSERT_EQ(new_block, old_block);
  ASSERT_EQ(exporting_heap.get_allocation_size(new_block), ipc::get_block_bytes(old_handle));

  expect_import_error(old_handle, "has freed it");
  EXPECT_EQ(*import_block(export_block(new_block)), 2);
  EXPECT_EQ(*old_import, 1);
}

}  // namespace
}  // namespace snugfit::test
