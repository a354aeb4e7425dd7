// Makes another library's context current for a scope.
#pragma once

#include "allocator/common/errors.h"
#include "env/preload/service/call.h"

struct CUctx_st;

namespace snugfit::preload {

class ScopedContext {
 public:
  explicit ScopedContext(CUctx_st* context) {
    const int status = Call::call_driver("cuCtxPushCurrent_v2", context);
    if (status != kSuccess) throw DriverError("snugfit: cuCtxPushCurrent failed", status);
  }
  ~ScopedContext() {
    CUctx_st* context = nullptr;
    Call::call_driver("cuCtxPopCurrent_v2", &context);
  }
  ScopedContext(const ScopedContext&) = delete;
  ScopedContext& operator=(const ScopedContext&) = delete;
};

}  // namespace snugfit::preload
