// The messages with which one process obtains the pages under another's block.
//
// A page is transferred as a file descriptor, which only a socket can carry where pidfd_getfd is
// denied. A handle therefore names the exporter's socket, the block and a random token for that
// block. Each connection carries one request and one reply.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <format>
#include <span>
#include <string>

#include "allocator/common/units.h"
#include "allocator/driver/mapping_identity.h"

namespace snugfit::ipc {

// PyTorch's allocator reads the first byte as a version, and rejects one this high. The last byte
// is the protocol version. snugfit/_sharing.py tests for the same prefix.
inline constexpr std::array<char, 8> kMagic{'\x7f', 's', 'n', 'u', 'g', 'f', 't', '2'};

// Exporting a block again gives the same bytes, since PyTorch uses them as a cache key.
struct IpcHandle {
  std::array<char, 8> magic = kMagic;
  std::uint64_t server_id = 0;
  Extent block;
  std::array<std::uint64_t, 4> token{};

  bool operator==(const IpcHandle&) const = default;
};
static_assert(sizeof(IpcHandle) == 64, "an IpcHandle must fit in a CUipcMemHandle");

// A page, with the exporter's device ordinal and addresses.
struct PageId {
  std::int64_t device = 0;
  driver::MappingIdentity mapping;

  Extent get_extent() const { return mapping.extent; }
  // False if a later page at the same address could have an equal PageId.
  bool is_unique() const { return mapping.buffer_id != driver::kUnknownBufferId; }
  auto operator<=>(const PageId&) const = default;
};

class PageList {
 public:
  static constexpr std::size_t kCapacity = 128;

  PageList() = default;
  // Keeps the first kCapacity of `pages`.
  explicit PageList(std::span<const PageId> pages) : count_(std::min(pages.size(), kCapacity)) {
    std::ranges::copy(pages.first(count_), pages_.begin());
  }
  // `count_` comes from another process, so it is clamped.
  std::span<const PageId> get_pages() const { return {pages_.data(), std::min(count_, kCapacity)}; }

 private:
  std::size_t count_ = 0;
  std::array<PageId, kCapacity> pages_{};
};

// NOLINTNEXTLINE(performance-enum-size): leaves no padding in a Request.
enum class RequestKind : std::uint64_t {
  kListPages,     // Replies with the pages of `handle`, starting at `first_page_index`.
  kExportPages,   // Replies with a descriptor for each of `pages`, which must belong to `handle`.
  kFindReleased,  // Replies with those of `pages` that the exporter no longer maps.
};

struct Request {
  RequestKind kind = RequestKind::kListPages;
  IpcHandle handle{};
  std::uint64_t first_page_index = 0;
  PageList pages{};
};

struct Reply {
  PageList pages;
  std::array<char, 256> error{};  // Empty on success.
};

inline std::string get_socket_name(std::uint64_t server_id) {
  return std::format("snugfit-{:016x}", server_id);
}

template <typename Message>
std::span<std::byte> get_bytes(Message& message) {
  return std::as_writable_bytes(std::span(&message, 1));
}

}  // namespace snugfit::ipc
