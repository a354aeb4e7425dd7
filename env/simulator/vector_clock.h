#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace snugfit::sim {

// Identifies a sequence of operations that run in order: a stream, or a branch of a graph.
using TimelineId = uint32_t;

// Identifies an operation by its 1-based position in its timeline. Sequence number 0 means no
// operation, and always counts as finished.
struct WorkId {
  TimelineId timeline = 0;
  uint64_t sequence_number = 0;
};

// For each timeline, the last operation that happens before some point.
class VectorClock {
 public:
  void add(WorkId work) {
    for (WorkId& entry : entries_) {
      if (entry.timeline == work.timeline) {
        entry.sequence_number = std::max(entry.sequence_number, work.sequence_number);
        return;
      }
    }
    entries_.push_back(work);
  }

  void add(const VectorClock& other) {
    for (const WorkId work : other) add(work);
  }

  // Requires that the clock has no entry for `work.timeline`.
  void add_new_timeline(WorkId work) { entries_.push_back(work); }

  bool covers(WorkId work) const {
    return std::any_of(begin(), end(), [work](WorkId entry) {
      return entry.timeline == work.timeline && entry.sequence_number >= work.sequence_number;
    });
  }

  template <typename Predicate>
  void erase_if(Predicate predicate) {
    std::erase_if(entries_, predicate);
  }

  std::vector<WorkId>::const_iterator begin() const { return entries_.begin(); }
  std::vector<WorkId>::const_iterator end() const { return entries_.end(); }

 private:
  std::vector<WorkId> entries_;
};

}  // namespace snugfit::sim
