#include "env/simulator/race_detector.h"

namespace snugfit::sim {

namespace {
constexpr size_t kMinSweepThreshold = 256;
}

std::optional<WorkId> RaceDetector::record_access(WorkId work, uint64_t begin, uint64_t end,
                                                  Access access) {
  if (spans_.size() >= sweep_threshold_) erase_finished_spans();
  split_at(end);
  std::optional<WorkId> conflict;
  auto span = split_at(begin);
  for (uint64_t address = begin; address < end; ++span) {
    if (span == spans_.end() || span->first > address) {
      const uint64_t gap_end = span == spans_.end() ? end : std::min(end, span->first);
      span = spans_.emplace_hint(span, address, Span{gap_end, {}, {}});
    }
    if (!conflict) conflict = find_conflict(span->second, work.timeline, access);
    if (access == Access::kRead) span->second.readers.add(work);
    address = span->second.end;
  }
  if (access == Access::kWrite) {
    const auto first = spans_.find(begin);
    first->second = {end, work, {}};
    spans_.erase(std::next(first), span);
  }
  return conflict;
}

RaceDetector::SpanMap::iterator RaceDetector::split_at(uint64_t address) {
  const auto next = spans_.lower_bound(address);
  if (next == spans_.begin()) return next;
  Span& previous = std::prev(next)->second;
  if (previous.end <= address) return next;
  const auto tail = spans_.emplace_hint(next, address, previous);
  previous.end = address;
  return tail;
}

std::optional<WorkId> RaceDetector::find_conflict(const Span& span, TimelineId timeline,
                                                  Access access) const {
  const auto is_racing = [&](WorkId earlier) {
    return !schedule_.is_finished(earlier) && !schedule_.get_position(timeline).covers(earlier);
  };
  if (is_racing(span.writer)) return span.writer;
  if (access == Access::kRead) return std::nullopt;
  const auto reader = std::find_if(span.readers.begin(), span.readers.end(), is_racing);
  return reader == span.readers.end() ? std::nullopt : std::optional(*reader);
}

// Runs only when the map has doubled, so that record_access takes amortized constant time.
void RaceDetector::erase_finished_spans() {
  std::erase_if(spans_, [this](const auto& entry) {
    return schedule_.is_finished(entry.second.writer) &&
           schedule_.is_finished(entry.second.readers);
  });
  sweep_threshold_ = 2 * spans_.size() + kMinSweepThreshold;
}

}  // namespace snugfit::sim
