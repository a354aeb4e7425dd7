// One GPU and its primary context.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "allocator/common/export.h"
#include "allocator/common/units.h"

struct CUctx_st;

namespace snugfit::driver {

SNUGFIT_EXPORT int get_device_count();
// The newest CUDA version that the driver supports: 13000 for 13.0.
int get_cuda_version();

// None of these needs a context.
bool has_primary_context(int ordinal);
SNUGFIT_EXPORT std::size_t get_total_bytes(int ordinal);
bool can_access_peer(int ordinal, int peer);
std::string get_model_name(int ordinal);
std::string get_pci_bus_id(int ordinal);

// The driver reuses the handle of a destroyed context, so `id` (cuCtxGetId) identifies it.
struct Context {
  static Context identify(CUctx_st* handle);
  // Always true if the driver lacks cuCtxGetId.
  bool is_alive() const;

  CUctx_st* handle = nullptr;
  std::uint64_t id = 0;
};

void synchronize(CUctx_st* context);

class Device {
 public:
  explicit Device(int ordinal) : ordinal_(ordinal) {}
  ~Device();
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  // Retains the primary context, creating it if necessary, which consumes device memory. Must
  // precede every other call except reading the ordinal.
  void open();
  void close() noexcept;
  bool is_open() const { return context_.handle != nullptr; }
  // Whether the primary context was destroyed (cudaDeviceReset) after it was retained.
  bool was_reset() const { return !context_.is_alive(); }
  // This thread's current context, if it is on this device and is not the primary one.
  std::optional<Context> find_current_other_context() const;

  int get_ordinal() const { return ordinal_; }
  CUctx_st* get_context() const { return context_.handle; }
  std::size_t get_total_bytes() const { return total_bytes_; }

  // An estimate from cuMemGetInfo: a smaller allocation may fail, and a larger one may succeed.
  std::size_t get_free_bytes() const;
  int get_attribute(int attribute_id) const;
  // Also true for the legacy stream while a blocking stream is capturing.
  bool may_be_capturing(Stream stream) const;

 private:
  int ordinal_;
  int handle_ = 0;
  std::size_t total_bytes_ = 0;
  Context context_;
};

// Makes a context current and sets the thread's capture mode to relaxed, so that its driver calls
// do not invalidate a capture.
class ContextGuard {
 public:
  explicit ContextGuard(CUctx_st* context);
  explicit ContextGuard(const Device& device) : ContextGuard(device.get_context()) {}
  ~ContextGuard();
  ContextGuard(const ContextGuard&) = delete;
  ContextGuard& operator=(const ContextGuard&) = delete;

 private:
  void pop_context() const noexcept;

  bool has_pushed_ = false;
  int capture_mode_;
};

}  // namespace snugfit::driver
