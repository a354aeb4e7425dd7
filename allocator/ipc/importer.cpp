#include "allocator/ipc/importer.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <format>
#include <map>
#include <mutex>
#include <set>

#include "allocator/common/log.h"
#include "allocator/ipc/client.h"
#include "allocator/ipc/imported_range.h"
#include "allocator/ipc/poller.h"

namespace snugfit::ipc {
namespace {

IpcHandle parse_handle(std::string_view bytes) {
  IpcHandle handle;
  if (bytes.size() == sizeof handle) std::memcpy(&handle, bytes.data(), sizeof handle);
  if (handle.magic != kMagic || handle.block.empty()) {
    throw UsageError("the handle is corrupt, or from another release of snugfit");
  }
  return handle;
}

// For cleanup code, which can run while the driver shuts down.
void log_exceptions(const auto& function) noexcept {
  try {
    function();
  } catch (const std::exception& error) {
    log(LogLevel::kInfo, error.what());
  }
}

}  // namespace

class Importer::Impl {
 public:
  std::shared_ptr<void> import_block(Heap& heap, const IpcHandle& handle,
                                     StreamGetter get_current_stream) {
    process_id_ = getpid();
    // The exporter validates every handle, also when its pages are cached.
    const Key key{handle.server_id, &heap, request_page_list(handle)};
    Entry& entry = acquire_entry(key, handle);
    const Address offset = handle.block.begin - key.pages.front().get_extent().begin;
    std::shared_ptr<void> block(
        reinterpret_cast<void*>(entry.range->get_address() + offset),
        [this, &entry, getter = std::move(get_current_stream)](void*) { release(entry, getter); });
    const std::scoped_lock lock(mutex_);
    for (const int peer : peers_[heap.get_device()]) entry.range->grant_access(peer);
    return block;
  }

  void grant_access(int device, int peer) {
    const std::scoped_lock lock(mutex_);
    for (const auto& [key, entry] : entries_) {
      if (key.heap->get_device() == device && entry.use_count > 0) entry.range->grant_access(peer);
    }
    peers_[device].insert(peer);
  }

  void unmap_unused_ranges() {
    if (!is_importing_process()) return;
    Entries unused = extract_unused([](const Key&, const Entry&) { return true; });
    std::map<Heap*, bool> is_synchronized;
    log_exceptions([&] {
      std::erase_if(unused, [&](const auto& item) {
        Heap* heap = item.first.heap;
        if (!is_synchronized.contains(heap)) is_synchronized[heap] = heap->try_synchronize();
        return is_synchronized[heap];
      });
    });
    const std::scoped_lock lock(mutex_);
    if (!unused.empty()) poller_->schedule();
    entries_.merge(unused);
  }

 private:
  struct Key {
    std::uint64_t server_id;
    Heap* heap;
    std::vector<PageId> pages;

    auto operator<=>(const Key&) const = default;
  };
  struct Entry {
    std::unique_ptr<ImportedRange> range;
    std::size_t use_count = 0;
    bool needs_device_wait = false;  // A block was released without an event.
  };
  // Keys repeat if their pages are not unique.
  using Entries = std::multimap<Key, Entry>;

  // False before the first import, and in a forked child, which has no mappings.
  bool is_importing_process() const { return process_id_ == getpid(); }

  Entry& acquire_entry(const Key& key, const IpcHandle& handle) {
    const std::scoped_lock import_lock(import_mutex_);
    std::unique_lock lock(mutex_);
    if (poller_ == nullptr) {
      poller_ = std::make_unique<Poller>([this] { return unmap_released_ranges(); });
    }
    auto found = entries_.find(key);
    if (found == entries_.end() || !std::ranges::all_of(key.pages, &PageId::is_unique)) {
      lock.unlock();
      auto range =
          std::make_unique<ImportedRange>(key.heap->get_device(), handle, key.pages, cache_);
      lock.lock();
      found = entries_.emplace(key, Entry{std::move(range)});
    }
    ++found->second.use_count;
    return found->second;
  }

  void release(Entry& entry, const StreamGetter& get_current_stream) noexcept {
    if (!is_importing_process()) return;
    const std::scoped_lock lock(mutex_);
    bool has_event = false;
    log_exceptions(
        [&] { has_event = get_current_stream && entry.range->record_event(get_current_stream()); });
    entry.needs_device_wait = entry.needs_device_wait || !has_event;
    if (--entry.use_count == 0) poller_->schedule();
  }

  // The caller destroys the result, so the driver's calls do not run under `mutex_`.
  Entries extract_unused(const std::function<bool(const Key&, const Entry&)>& predicate) {
    Entries extracted;
    const std::scoped_lock lock(mutex_);
    for (auto next = entries_.begin(); next != entries_.end();) {
      const auto current = next++;
      if (current->second.use_count == 0 && predicate(current->first, current->second)) {
        extracted.insert(entries_.extract(current));
      }
    }
    return extracted;
  }

  // The poller's task. Returns whether any range was waiting for its exporter.
  bool unmap_released_ranges() noexcept {
    bool has_candidates = true;
    log_exceptions([&] {
      const auto candidates = get_unused_pages();
      has_candidates = !candidates.empty();
      for (const auto& [source, pages] : candidates) {
        log_exceptions([&] { unmap_released_ranges(source.first, *source.second, pages); });
      }
    });
    return has_candidates;
  }

  // By server ID and importing heap.
  std::map<std::pair<std::uint64_t, Heap*>, std::set<PageId>> get_unused_pages() {
    std::map<std::pair<std::uint64_t, Heap*>, std::set<PageId>> pages;
    const std::scoped_lock lock(mutex_);
    for (const auto& [key, entry] : entries_) {
      if (entry.use_count == 0 && !entry.needs_device_wait) {
        pages[{key.server_id, key.heap}].insert_range(key.pages);
      }
    }
    return pages;
  }

  void unmap_released_ranges(std::uint64_t server_id, Heap& heap, const std::set<PageId>& pages) {
    const std::set released(std::from_range,
                            request_released_pages(server_id, std::vector(std::from_range, pages)));
    if (released.empty() || heap.may_be_capturing()) return;
    const auto is_released = [&](const PageId& page) { return released.contains(page); };
    extract_unused([&](const Key& key, const Entry& entry) {
      return key.server_id == server_id && key.heap == &heap && !entry.needs_device_wait &&
             std::ranges::any_of(key.pages, is_released) && entry.range->are_events_complete();
    }).clear();
  }

  std::atomic<pid_t> process_id_ = 0;
  std::mutex import_mutex_;  // Guards `cache_`. Acquired before `mutex_`.
  PageCache cache_;
  std::mutex mutex_;  // Guards the rest. Never held during a request or a wait.
  Entries entries_;
  std::map<int, std::set<int>> peers_;  // By importing device.
  std::unique_ptr<Poller> poller_;      // Declared last, so that it stops first.
};

bool is_ipc_handle(std::string_view handle) {
  return handle.starts_with(std::string_view(kMagic.data(), kMagic.size() - 1));
}

std::size_t get_block_bytes(std::string_view handle) { return parse_handle(handle).block.size(); }

Importer::Importer() : impl_(std::make_unique<Impl>()) {}
Importer::~Importer() = default;

std::shared_ptr<void> Importer::import_block(Heap& heap, std::string_view handle,
                                             StreamGetter get_current_stream) {
  try {
    return impl_->import_block(heap, parse_handle(handle), std::move(get_current_stream));
  } catch (const std::exception& error) {
    throw std::runtime_error(
        std::format("snugfit: cannot open a CUDA tensor from another process: {}", error.what()));
  }
}

void Importer::grant_access(int device, int peer) { impl_->grant_access(device, peer); }

void Importer::unmap_released_imports() noexcept {
  log_exceptions([&] { impl_->unmap_unused_ranges(); });
}

}  // namespace snugfit::ipc
