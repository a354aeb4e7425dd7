// The server's connections and thread.
#include "allocator/ipc/server.h"

#include <system_error>
#include <vector>

#include "allocator/common/thread.h"
#include "tests/allocator/ipc/fixture.h"

namespace snugfit::test {
namespace {

ipc::UnixSocket connect_to_exporter(const std::string& handle_bytes) {
  return ipc::UnixSocket::connect(ipc::get_socket_name(decode_handle(handle_bytes).server_id),
                                  std::chrono::seconds(60));
}

bool is_signal_blocked(int signal_number) {
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  return sigismember(&mask, signal_number) == 1;
}

using IpcServer = IpcFixture;

TEST_F(IpcServer, ServesOthersWhileAConnectionIsIdle) {
  const std::string handle_bytes = export_block(allocate_block(kKiB, 4));
  const ipc::UnixSocket idle_connection = connect_to_exporter(handle_bytes);
  EXPECT_EQ(*import_block(handle_bytes), 4);

  // It is still open, so the import did not wait for it to time out.
  ipc::Request request{.handle = decode_handle(handle_bytes)};
  ipc::Reply reply;
  idle_connection.send(ipc::get_bytes(request));
  idle_connection.receive(ipc::get_bytes(reply));
  EXPECT_EQ(reply.pages.get_pages().size(), 1);
}

TEST_F(IpcServer, ClosesTheOldestOfTooManyIdleConnections) {
  const std::string handle_bytes = export_block(allocate_block(kKiB, 4));
  std::vector<ipc::UnixSocket> connections;
  while (connections.size() <= ipc::kMaxIdleConnections) {
    connections.push_back(connect_to_exporter(handle_bytes));
  }
  EXPECT_EQ(*import_block(handle_bytes), 4);
  ipc::Reply reply;
  EXPECT_THAT([&] { connections.front().receive(ipc::get_bytes(reply)); },
              testing::ThrowsMessage<std::system_error>(testing::HasSubstr("reset")));
}

TEST_F(IpcServer, SurvivesATruncatedRequest) {
  const std::string handle_bytes = export_block(allocate_block(kKiB, 4));
  connect_to_exporter(handle_bytes).send(std::array<std::byte, 3>{});
  EXPECT_EQ(*import_block(handle_bytes), 4);
}

TEST(BackgroundThread, StartsWithSignalsBlockedAndRestoresTheCallersMask) {
  bool was_blocked = false;
  start_background_thread("test", [&] { was_blocked = is_signal_blocked(SIGTERM); }).join();
  EXPECT_TRUE(was_blocked);
  EXPECT_FALSE(is_signal_blocked(SIGTERM));
}

}  // namespace
}  // namespace snugfit::test
