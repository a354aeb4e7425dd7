// A Unix domain socket that carries messages and descriptors between processes of one user.
#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "allocator/driver/memory.h"

namespace snugfit::ipc {

// Leaves enough descriptors for the program under any usual RLIMIT_NOFILE.
inline constexpr std::size_t kMaxDescriptorsPerMessage = 16;

// Every failure throws std::system_error.
class UnixSocket {
 public:
  // Returns a non-blocking listener. `name` is in Linux's abstract namespace, so it needs no file.
  static driver::Descriptor listen(const std::string& name);
  // Returns a non-blocking socket, or nothing if the client belongs to another user.
  static std::optional<UnixSocket> accept(const driver::Descriptor& listener);
  // Returns a blocking socket. `timeout` applies to each operation.
  static UnixSocket connect(const std::string& name, std::chrono::seconds timeout);

  void send(std::span<const std::byte> message,
            std::span<const driver::Descriptor> descriptors = {}) const;
  // The received message must have exactly the size of `message`.
  std::vector<driver::Descriptor> receive(std::span<std::byte> message) const;
  int get_descriptor() const { return socket_.get(); }

 private:
  explicit UnixSocket(driver::Descriptor socket) : socket_(std::move(socket)) {}
  bool is_same_user() const;

  driver::Descriptor socket_;
};

}  // namespace snugfit::ipc
