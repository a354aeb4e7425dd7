#include "allocator/release/release_queue.h"

#include "allocator/common/log.h"

namespace snugfit {
namespace {

using ReleaseList = std::list<std::unique_ptr<PendingRelease>>;

// Allocates the list node first, since nothing may fail once `prepare` has detached the memory.
template <typename Preparer>
void enqueue_release(ReleaseList& queue, const Preparer& prepare) {
  ReleaseList node(1);
  node.front() = prepare();
  if (node.front()) queue.splice(queue.end(), node);
}

// Returns the releases that succeeded, and leaves the rest in `pending`. It stops at the first
// failure, since a page's memory is not freed while an alias that precedes it here is mapped.
template <typename Executor>
ReleaseList execute_releases(const driver::Device& device, ReleaseList& pending,
                             const Executor& execute) noexcept {
  ReleaseList completed;
  try {
    const driver::ContextGuard scope(device);
    while (!pending.empty() && execute(*pending.front())) {
      completed.splice(completed.end(), pending, pending.begin());
    }
  } catch (const std::exception& error) {
    log(LogLevel::kWarning, error.what());
  }
  return completed;
}

void commit_releases(const ReleaseList& completed) noexcept {
  for (const auto& release : completed) release->commit();
}

bool execute_page_release(PendingRelease& release) { return release.execute(nullptr); }

}  // namespace

ReleaseQueue::ReleaseQueue(const driver::Device& device, AliasCache& aliases,
                           const FenceTracker& fences, const CaptureState& captures,
                           GraphReferences& references)
    : device_(device),
      aliases_(aliases),
      fences_(fences),
      captures_(captures),
      references_(references) {}

void ReleaseQueue::enqueue_range(Block* free_block, Extent range) {
  const Pool& pool = get_owning_pool(free_block);
  range = pool.find_releasable_range(free_block, range);
  if (range.empty()) return;
  enqueue_release(pool.is_paged() ? page_releases_ : segment_releases_,
                  [&] { return pool.get_backing().prepare_release(free_block, range); });
  references_.remove(range);
}

void ReleaseQueue::enqueue_aliases(AliasSelection selection) {
  if (selection == AliasSelection::kNone) return;
  enqueue_release(page_releases_, [&] {
    return aliases_.prepare_unused_release(fences_.get_completed_epoch(),
                                           selection == AliasSelection::kAllUnused);
  });
}

void ReleaseQueue::drain_pages() noexcept {
  if (page_releases_.empty()) return;
  commit_releases(execute_releases(device_, page_releases_, execute_page_release));
}

void ReleaseQueue::drain_pages_unlocked(HeapLock& lock) {
  ReleaseList pending = std::exchange(page_releases_, {});
  ReleaseList completed;
  is_draining_unlocked_ = true;
  {
    const ScopedUnlock unlock(lock);
    completed = execute_releases(device_, pending, execute_page_release);
  }
  is_draining_unlocked_ = false;
  commit_releases(completed);
  page_releases_.splice(page_releases_.begin(), pending);
}

void ReleaseQueue::drain(HeapLock& lock) noexcept {
  drain_pages();
  if (segment_releases_.empty()) return;
  ReleaseList pending = std::exchange(segment_releases_, {});
  // A capture may begin while a custom allocator runs with the lock released.
  commit_releases(execute_releases(device_, pending, [&](PendingRelease& release) {
    return !captures_.may_be_capturing() && release.execute(&lock);
  }));
  segment_releases_.splice(segment_releases_.begin(), pending);
}

void ReleaseQueue::discard_segments() noexcept {
  commit_releases(std::exchange(segment_releases_, {}));
}

}  // namespace snugfit
