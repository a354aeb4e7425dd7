#pragma once

#include <map>
#include <optional>

#include "env/simulator/schedule.h"

namespace snugfit::sim {

enum class Access : uint8_t { kRead, kWrite };

// Detects data races by tracking the last writer and the readers of each physical byte.
class RaceDetector {
 public:
  explicit RaceDetector(const Schedule& schedule) : schedule_(schedule) {}

  // Records that `work`, the latest operation of its timeline, accesses [begin, end). Returns an
  // unfinished operation that conflicts with it and is not ordered before it, if there is one.
  std::optional<WorkId> record_access(WorkId work, uint64_t begin, uint64_t end, Access access);

 private:
  struct Span {
    uint64_t end = 0;
    WorkId writer;
    VectorClock readers;  // Reads after the last write.
  };
  using SpanMap = std::map<uint64_t, Span>;

  // Splits the span that contains `address`, and returns the first span that starts at or after it.
  SpanMap::iterator split_at(uint64_t address);
  std::optional<WorkId> find_conflict(const Span& span, TimelineId timeline, Access access) const;
  void erase_finished_spans();

  const Schedule& schedule_;
  SpanMap spans_;
  size_t sweep_threshold_ = 0;
};

}  // namespace snugfit::sim
