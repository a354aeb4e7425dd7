// CUDA events. Every call needs a driver::ContextGuard.
#pragma once

#include "allocator/driver/device.h"
#include "allocator/driver/unique_resource.h"

struct CUevent_st;

namespace snugfit::driver {

bool destroy_event(CUevent_st* event) noexcept;

class Event {
 public:
  Event();

  void record(Stream stream);
  // Captures all the work submitted to `context` so far (cuCtxRecordEvent). Returns false if the
  // driver does not support that.
  bool record_context(CUctx_st* context);
  bool record_context(const Device& device) { return record_context(device.get_context()); }
  bool is_complete() const;
  void wait() const;
  // Drops the handle without destroying it, for an event whose context was destroyed.
  void abandon() { event_.abandon(); }

 private:
  UniqueResource<CUevent_st*, destroy_event> event_;
};

}  // namespace snugfit::driver
