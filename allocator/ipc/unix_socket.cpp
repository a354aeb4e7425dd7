#include "allocator/ipc/unix_socket.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>

namespace snugfit::ipc {
namespace {

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(kMaxDescriptorsPerMessage * sizeof(int))> bytes{};
};

[[noreturn]] void throw_error(int code, const char* call_name) {
  throw std::system_error(code, std::generic_category(), call_name);
}

template <typename Call>
auto retry_on_eintr(const char* call_name, const Call& call) {
  for (;;) {
    const auto result = call();
    if (result >= 0) return result;
    if (errno != EINTR) throw_error(errno, call_name);
  }
}

driver::Descriptor open_socket(int flags) {
  return driver::Descriptor(retry_on_eintr(
      "socket", [&] { return ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0); }));
}

void call_with_address(int (*call)(int, const sockaddr*, socklen_t), const char* call_name,
                       int socket, const std::string& name) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  const std::size_t length = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  retry_on_eintr(call_name,
                 [&] { return call(socket, reinterpret_cast<const sockaddr*>(&address), size); });
}

msghdr make_header(iovec& data, ControlBuffer& control, std::size_t control_bytes) {
  msghdr header{};
  header.msg_iov = &data;
  header.msg_iovlen = 1;
  header.msg_control = control.bytes.data();
  header.msg_controllen = control_bytes;
  return header;
}

}  // namespace

bool UnixSocket::is_same_user() const {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket_.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid();
}

driver::Descriptor UnixSocket::listen(const std::string& name) {
  driver::Descriptor listener = open_socket(SOCK_NONBLOCK);
  call_with_address(::bind, "bind", listener.get(), name);
  retry_on_eintr("listen", [&] { return ::listen(listener.get(), SOMAXCONN); });
  return listener;
}

std::optional<UnixSocket> UnixSocket::accept(const driver::Descriptor& listener) {
  UnixSocket connection{driver::Descriptor(retry_on_eintr("accept", [&] {
    return accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  }))};
  if (!connection.is_same_user()) return std::nullopt;
  return connection;
}

UnixSocket UnixSocket::connect(const std::string& name, std::chrono::seconds timeout) {
  UnixSocket connection(open_socket(0));
  const timeval interval{timeout.count(), 0};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    retry_on_eintr("setsockopt", [&] {
      return setsockopt(connection.get_descriptor(), SOL_SOCKET, option, &interval,
                        sizeof interval);
    });
  }
  call_with_address(::connect, "connect", connection.get_descriptor(), name);
  if (!connection.is_same_user()) {
    throw_error(EACCES, "the exporting process belongs to another user");
  }
  return connection;
}

void UnixSocket::send(std::span<const std::byte> message,
                      std::span<const driver::Descriptor> descriptors) const {
  if (descriptors.size() > kMaxDescriptorsPerMessage) throw_error(EMSGSIZE, "sendmsg");
  const std::size_t bytes = descriptors.size() * sizeof(int);
  iovec data{const_cast<std::byte*>(message.data()), message.size()};
  ControlBuffer control;
  msghdr header = make_header(data, control, bytes > 0 ? CMSG_SPACE(bytes) : 0);
  if (cmsghdr* rights = CMSG_FIRSTHDR(&header)) {
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(bytes);
    for (std::size_t index = 0; index < descriptors.size(); ++index) {
      std::memcpy(CMSG_DATA(rights) + index * sizeof(int), &descriptors[index].get(), sizeof(int));
    }
  }
  retry_on_eintr("sendmsg", [&] { return sendmsg(socket_.get(), &header, MSG_NOSIGNAL); });
}

std::vector<driver::Descriptor> UnixSocket::receive(std::span<std::byte> message) const {
  std::vector<driver::Descriptor> descriptors;
  descriptors.reserve(kMaxDescriptorsPerMessage);
  iovec data{message.data(), message.size()};
  ControlBuffer control;
  msghdr header = make_header(data, control, control.bytes.size());
  const auto received =
      retry_on_eintr("recvmsg", [&] { return recvmsg(socket_.get(), &header, MSG_CMSG_CLOEXEC); });
  const cmsghdr* rights = CMSG_FIRSTHDR(&header);
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    for (std::size_t offset = 0; CMSG_LEN(offset) < rights->cmsg_len; offset += sizeof(int)) {
      int descriptor = -1;
      std::memcpy(&descriptor, CMSG_DATA(rights) + offset, sizeof descriptor);
      descriptors.emplace_back(descriptor);
    }
  }
  if ((header.msg_flags & MSG_CTRUNC) != 0) throw_error(EMFILE, "recvmsg");
  if (received == 0) throw_error(ECONNRESET, "recvmsg");
  if (std::cmp_not_equal(received, message.size()) || (header.msg_flags & MSG_TRUNC) != 0) {
    throw_error(EPROTO, "recvmsg");
  }
  return descriptors;
}

}  // namespace snugfit::ipc
