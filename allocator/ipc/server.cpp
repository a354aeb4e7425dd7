#include "allocator/ipc/server.h"

#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <system_error>
#include <thread>

#include "allocator/common/log.h"

namespace snugfit::ipc {
namespace {

// Blocks until one of `connections` is readable, and removes and returns it. Accepts new
// connections while none is.
UnixSocket take_readable_connection(const driver::Descriptor& listener,
                                    std::deque<UnixSocket>& connections) {
  for (;;) {
    std::vector<pollfd> entries;
    entries.reserve(connections.size() + 1);
    for (const UnixSocket& connection : connections) {
      entries.push_back({connection.get_descriptor(), POLLIN, 0});
    }
    entries.push_back({listener.get(), POLLIN, 0});
    if (poll(entries.data(), entries.size(), -1) < 0) {
      throw std::system_error(errno, std::generic_category(), "poll");
    }
    const auto index =
        std::ranges::find_if(entries, [](const pollfd& entry) { return entry.revents != 0; }) -
        entries.begin();
    if (std::cmp_less(index, connections.size())) {
      UnixSocket readable = std::move(*(connections.begin() + index));
      connections.erase(connections.begin() + index);
      return readable;
    }
    if (connections.size() == kMaxIdleConnections) connections.pop_front();
    if (auto accepted = UnixSocket::accept(listener)) connections.push_back(std::move(*accepted));
  }
}

}  // namespace

void run_server(const driver::Descriptor& listener,
                const std::function<void(const UnixSocket&)>& handle_request) {
  std::deque<UnixSocket> connections;
  for (;;) {
    std::optional<UnixSocket> client;
    try {
      client = take_readable_connection(listener, connections);
      handle_request(*client);
    } catch (const std::exception& error) {
      log(LogLevel::kInfo, error.what());
      // After EMFILE the listener stays readable, so retrying at once would spin.
      if (!client) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }
}

}  // namespace snugfit::ipc
