#include "allocator/driver/event.h"

#include "allocator/driver/api.h"

namespace snugfit::driver {

bool destroy_event(CUevent event) noexcept { return SNUGFIT_CUDA_TRY(cuEventDestroy, event); }

Event::Event() {
  CUevent event = nullptr;
  SNUGFIT_CUDA(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
  event_ = decltype(event_)(event);
}

void Event::record(Stream stream) { SNUGFIT_CUDA(cuEventRecord, event_.get(), stream); }

bool Event::record_context(CUctx_st* context) {
  if (get_api().cuCtxRecordEvent == nullptr) return false;
  const CUresult result = get_api().cuCtxRecordEvent(context, event_.get());
  if (result == CUDA_ERROR_NOT_SUPPORTED) return false;
  check_result(result, "cuCtxRecordEvent");
  return true;
}

bool Event::is_complete() const {
  const CUresult result = get_api().cuEventQuery(event_.get());
  if (result == CUDA_ERROR_NOT_READY) return false;
  check_result(result, "cuEventQuery");
  return true;
}

void Event::wait() const { SNUGFIT_CUDA(cuEventSynchronize, event_.get()); }

}  // namespace snugfit::driver
