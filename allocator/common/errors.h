// The exceptions that the allocator throws.
#pragma once

#include <stdexcept>
#include <string>

#include "allocator/common/export.h"
#include "allocator/common/heap_types.h"

namespace snugfit {

// The caller violated a precondition. The heap is unchanged.
class SNUGFIT_EXPORT UsageError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

// Every stage of the slow path has failed.
class SNUGFIT_EXPORT OutOfMemoryError : public std::runtime_error {
 public:
  OutOfMemoryError(int device_index, std::size_t bytes, const MemoryUsage& usage_at_failure)
      : std::runtime_error("snugfit: out of memory"),
        device(device_index),
        request_bytes(bytes),
        usage(usage_at_failure) {}

  int device;
  std::size_t request_bytes;
  MemoryUsage usage;
};

class SNUGFIT_EXPORT UseAfterForkError : public std::runtime_error {
 public:
  UseAfterForkError()
      : std::runtime_error(
            "snugfit: CUDA memory cannot be used in a forked child; start it with 'spawn'") {}
};

// A call to the CUDA driver failed, or there is no driver.
class SNUGFIT_EXPORT DriverError : public std::runtime_error {
 public:
  DriverError(const std::string& message, int code) : std::runtime_error(message), code_(code) {}
  int get_code() const { return code_; }

 private:
  int code_;
};

// The driver has no memory, addresses or mappings left. Releasing some may help.
class SNUGFIT_EXPORT DriverOutOfMemoryError : public DriverError {
 public:
  using DriverError::DriverError;
};

}  // namespace snugfit
