// The event loop of the exporting process.
#pragma once

#include <functional>

#include "allocator/ipc/unix_socket.h"

namespace snugfit::ipc {

// Beyond this, the connection that has been idle longest is closed, so that clients cannot exhaust
// the program's descriptors.
inline constexpr std::size_t kMaxIdleConnections = 64;

// Calls `handle_request` once for each connection, when it is readable, and then closes it.
[[noreturn]] void run_server(const driver::Descriptor& listener,
                             const std::function<void(const UnixSocket&)>& handle_request);

}  // namespace snugfit::ipc
