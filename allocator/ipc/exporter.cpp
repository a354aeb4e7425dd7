#include "allocator/ipc/exporter.h"

#include <pthread.h>

#include <memory>

#include "allocator/common/thread.h"
#include "allocator/ipc/export_table.h"
#include "allocator/ipc/server.h"

namespace snugfit::ipc {
namespace {

class ExportServer {
 public:
  // Never destroyed, since its thread runs until the process ends.
  static ExportServer& get_instance() {
    static ExportServer* const instance = [] {
      auto server = std::make_unique<ExportServer>();
      start_background_thread("snugfit-export", [self = server.get()] { self->run(); }).detach();
      // If a forked child kept the listener, clients would block on it after the parent's exit.
      static driver::Descriptor* const listener = &server->listener_;
      pthread_atfork(nullptr, nullptr, [] { listener->close(); });
      return server.release();
    }();
    return *instance;
  }

  ExportTable& get_table() { return table_; }

 private:
  [[noreturn]] void run() {
    run_server(listener_, [this](const UnixSocket& client) { handle_request(client); });
  }

  void handle_request(const UnixSocket& client) {
    Request request;
    client.receive(get_bytes(request));
    Reply reply;
    std::vector<driver::Descriptor> descriptors;
    try {
      if (request.kind == RequestKind::kExportPages) {
        descriptors = table_.export_pages(request.handle, request.pages.get_pages());
      } else if (request.kind == RequestKind::kFindReleased) {
        reply.pages = table_.find_released_pages(request.pages.get_pages());
      } else {
        reply.pages = table_.list_pages(request.handle, request.first_page_index);
      }
    } catch (const std::exception& error) {
      std::string_view(error.what()).copy(reply.error.data(), reply.error.size() - 1);
    }
    client.send(get_bytes(reply), descriptors);
  }

  ExportTable table_;
  driver::Descriptor listener_ = UnixSocket::listen(get_socket_name(table_.get_server_id()));
};

}  // namespace

std::string export_block(Heap& heap, void* pointer) {
  const IpcHandle handle = ExportServer::get_instance().get_table().add_block(heap, pointer);
  return {reinterpret_cast<const char*>(&handle), sizeof handle};
}

}  // namespace snugfit::ipc
