// Whether a stream capture may be open, and whether a graph may exist. A capture can spread to any
// device through events, so all the heaps of a process share one tracker.
#pragma once

#include <atomic>
#include <vector>

#include "allocator/common/mutex.h"

namespace snugfit {

class CaptureTracker {
 public:
  class Listener {
   public:
    // Takes the heap's lock. So once it has returned, the heap is not recording a fence.
    virtual void on_captures_changed() = 0;

   protected:
    ~Listener() = default;
  };

  bool is_capture_open() const { return announced_count_ > 0 || external_count_ > 0; }
  bool may_have_graphs() const {
    return is_capture_open() || graph_pool_count_ > 0 || has_external_graphs_;
  }

  // A heap calls these with its lock held, and notify_listeners() once it has released the lock.
  void add_announced_captures(int delta) { announced_count_ += delta; }
  void add_graph_pools(int delta) { graph_pool_count_ += delta; }

  // The rest must be called with no heap's lock held.
  // For the captures that the preload library reports: before one begins, and after it has ended.
  void begin_external_capture();
  void end_external_capture();
  void notify_listeners();
  void add_listener(Listener& listener);
  void remove_listener(Listener& listener);

 private:
  std::atomic<int> announced_count_ = 0;  // By PyTorch.
  std::atomic<int> external_count_ = 0;
  std::atomic<int> graph_pool_count_ = 0;
  std::atomic<bool> has_external_graphs_ = false;  // Their destruction is not reported.

  Mutex mutex_;
  std::vector<Listener*> listeners_ SNUGFIT_GUARDED_BY(mutex_);
};

}  // namespace snugfit
