// Prevents the cache from synchronizing or freeing during a capture or a context's destruction.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <thread>

#include "allocator/common/units.h"

struct CUctx_st;

namespace snugfit::preload {

// A capture can spread to any device through events, so there is one instance for the process.
class CaptureLock {
 public:
  bool is_capturing() const { return capture_count_ > 0; }

  // While the returned lock is held, no context is destroyed and no capture starts.
  std::shared_lock<std::shared_mutex> lock_shared() { return std::shared_lock(context_mutex_); }
  // Like lock_shared(), but the result is unlocked during a capture.
  std::shared_lock<std::shared_mutex> lock_shared_unless_capturing() {
    if (is_capturing()) return {};
    auto lock = lock_shared();
    if (is_capturing()) lock.unlock();
    return lock;
  }
  std::unique_lock<std::shared_mutex> lock_exclusive() { return std::unique_lock(context_mutex_); }

  // Call before the capture starts. Waits until every shared lock is released.
  void add_capture(Stream stream) {
    {
      const std::lock_guard guard(mutex_);
      captures_.emplace(make_stream_key(stream), nullptr);
      ++capture_count_;
    }
    lock_exclusive().unlock();
  }
  // After the capture has started in `context`.
  void set_capture_context(Stream stream, CUctx_st* context) {
    const std::lock_guard guard(mutex_);
    const auto capture = find_last_capture(stream);
    if (capture != captures_.end()) capture->second = context;
  }
  // False if the stream began no capture.
  bool remove_capture(Stream stream) {
    const std::lock_guard guard(mutex_);
    const auto capture = find_last_capture(stream);
    if (capture == captures_.end()) return false;
    captures_.erase(capture);
    --capture_count_;
    return true;
  }
  // For a destroyed context. Returns the number of captures that were open in it.
  std::size_t remove_captures_in(CUctx_st* context) {
    const std::lock_guard guard(mutex_);
    const std::size_t count =
        std::erase_if(captures_, [&](const auto& capture) { return capture.second == context; });
    capture_count_ -= count;
    return count;
  }

  // The legacy stream cannot be captured, so in these calls null means the per-thread stream.
  static Stream normalize_stream(Stream stream) {
    return stream != nullptr ? stream : get_per_thread_stream();
  }

 private:
  using StreamKey = std::pair<Stream, std::thread::id>;
  using Captures = std::multimap<StreamKey, CUctx_st*>;

  static Stream get_per_thread_stream() { return reinterpret_cast<Stream>(2); }
  static StreamKey make_stream_key(Stream stream) {
    return {stream,
            stream == get_per_thread_stream() ? std::this_thread::get_id() : std::thread::id()};
  }
  // A second, failing begin on a capturing stream has an entry too, after the first one.
  Captures::iterator find_last_capture(Stream stream) {
    const auto [first, last] = captures_.equal_range(make_stream_key(stream));
    return first != last ? std::prev(last) : captures_.end();
  }

  std::shared_mutex context_mutex_;
  std::atomic<std::size_t> capture_count_ = 0;
  std::mutex mutex_;
  Captures captures_;
};

}  // namespace snugfit::preload
