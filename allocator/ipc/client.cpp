#include "allocator/ipc/client.h"

#include <ranges>
#include <stdexcept>
#include <system_error>

#include "allocator/ipc/unix_socket.h"

namespace snugfit::ipc {
namespace {

// An exporter's reply can be delayed while its heap waits for the device.
constexpr std::chrono::seconds kImportTimeout(600);
// A background query is repeated later, and must not delay the queries to other exporters.
constexpr std::chrono::seconds kQueryTimeout(1);
// The server closes a connection whose request is late if too many others are idle.
constexpr int kMaxAttempts = 3;

class ExporterUnreachableError : public std::runtime_error {
 public:
  ExporterUnreachableError()
      : std::runtime_error("the exporting process has exited, or is in another network namespace") {
  }
};

struct Response {
  Reply reply;
  std::vector<driver::Descriptor> descriptors;
};

Response send_request(Request request, std::chrono::seconds timeout) {
  for (int attempt = 1;; ++attempt) {
    try {
      const UnixSocket server =
          UnixSocket::connect(get_socket_name(request.handle.server_id), timeout);
      server.send(get_bytes(request));
      Response response;
      response.descriptors = server.receive(get_bytes(response.reply));
      auto& message = response.reply.error;
      message.back() = '\0';
      if (message.front() != '\0') throw std::runtime_error(message.data());
      return response;
    } catch (const std::system_error& error) {
      if (error.code() == std::errc::connection_refused) throw ExporterUnreachableError();
      const bool was_closed =
          error.code() == std::errc::connection_reset || error.code() == std::errc::broken_pipe;
      if (!was_closed || attempt == kMaxAttempts) throw;
    }
  }
}

}  // namespace

std::vector<PageId> request_page_list(const IpcHandle& handle) {
  std::vector<PageId> pages;
  while (pages.empty() || pages.back().get_extent().end < handle.block.end) {
    const Response response = send_request(
        {.kind = RequestKind::kListPages, .handle = handle, .first_page_index = pages.size()},
        kImportTimeout);
    const std::span batch = response.reply.pages.get_pages();
    if (batch.empty()) throw std::runtime_error("the exporter's pages do not cover the block");
    pages.append_range(batch);
  }
  return pages;
}

std::vector<driver::Descriptor> request_descriptors(const IpcHandle& handle,
                                                    std::span<const PageId> pages) {
  const Request request{
      .kind = RequestKind::kExportPages, .handle = handle, .pages = PageList(pages)};
  return send_request(request, kImportTimeout).descriptors;
}

std::vector<PageId> request_released_pages(std::uint64_t server_id, std::span<const PageId> pages) {
  std::vector<PageId> released_pages;
  Request request{.kind = RequestKind::kFindReleased};
  request.handle.server_id = server_id;
  try {
    for (const auto batch : pages | std::views::chunk(PageList::kCapacity)) {
      request.pages = PageList(batch);
      released_pages.append_range(send_request(request, kQueryTimeout).reply.pages.get_pages());
    }
  } catch (const ExporterUnreachableError&) {
    return {pages.begin(), pages.end()};
  }
  return released_pages;
}

}  // namespace snugfit::ipc
