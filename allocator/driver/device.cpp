#include "allocator/driver/device.h"

#include <array>

#include "allocator/driver/api.h"

namespace snugfit::driver {
namespace {

CUdevice get_device_handle(int ordinal) {
  SNUGFIT_CUDA(cuInit, 0);
  CUdevice handle = 0;
  SNUGFIT_CUDA(cuDeviceGet, &handle, ordinal);
  return handle;
}

bool is_context_gone(CUresult result) {
  return result == CUDA_ERROR_CONTEXT_IS_DESTROYED || result == CUDA_ERROR_INVALID_CONTEXT;
}

}  // namespace

Context Context::identify(CUctx_st* handle) {
  unsigned long long id = 0;
  if (get_api().cuCtxGetId != nullptr) SNUGFIT_CUDA_TRY(cuCtxGetId, handle, &id);
  return {handle, id};
}

bool Context::is_alive() const {
  if (id == 0) return true;
  unsigned long long current_id = 0;
  const CUresult result = get_api().cuCtxGetId(handle, &current_id);
  return result == CUDA_SUCCESS ? current_id == id : !is_context_gone(result);
}

int get_device_count() {
  SNUGFIT_CUDA(cuInit, 0);
  int count = 0;
  SNUGFIT_CUDA(cuDeviceGetCount, &count);
  return count;
}

int get_cuda_version() {
  int version = 0;
  SNUGFIT_CUDA(cuDriverGetVersion, &version);
  return version;
}

bool has_primary_context(int ordinal) {
  unsigned flags = 0;
  int is_active = 0;
  SNUGFIT_CUDA(cuDevicePrimaryCtxGetState, get_device_handle(ordinal), &flags, &is_active);
  return is_active != 0;
}

bool can_access_peer(int ordinal, int peer) {
  int can_access = 0;
  SNUGFIT_CUDA(cuDeviceCanAccessPeer, &can_access, get_device_handle(ordinal),
               get_device_handle(peer));
  return can_access != 0;
}

std::size_t get_total_bytes(int ordinal) {
  std::size_t bytes = 0;
  SNUGFIT_CUDA(cuDeviceTotalMem, &bytes, get_device_handle(ordinal));
  return bytes;
}

std::string get_model_name(int ordinal) {
  std::array<char, 256> name{};
  SNUGFIT_CUDA(cuDeviceGetName, name.data(), name.size(), get_device_handle(ordinal));
  return name.data();
}

std::string get_pci_bus_id(int ordinal) {
  std::array<char, 32> id{};
  SNUGFIT_CUDA(cuDeviceGetPCIBusId, id.data(), id.size(), get_device_handle(ordinal));
  return id.data();
}

void Device::open() {
  if (is_open()) return;
  handle_ = get_device_handle(ordinal_);
  SNUGFIT_CUDA(cuDeviceTotalMem, &total_bytes_, handle_);
  CUcontext context = nullptr;
  SNUGFIT_CUDA(cuDevicePrimaryCtxRetain, &context, handle_);
  context_ = Context::identify(context);
}

void Device::close() noexcept {
  if (is_open()) SNUGFIT_CUDA_TRY(cuDevicePrimaryCtxRelease, handle_);
  context_ = {};
}

Device::~Device() { close(); }

std::optional<Context> Device::find_current_other_context() const {
  CUcontext current = nullptr;
  SNUGFIT_CUDA(cuCtxGetCurrent, &current);
  if (current == nullptr || current == get_context()) return std::nullopt;
  CUdevice device = 0;
  const CUresult result = get_api().cuCtxGetDevice(&device);
  if (is_context_gone(result)) return std::nullopt;
  check_result(result, "cuCtxGetDevice");
  return device == handle_ ? std::optional(Context::identify(current)) : std::nullopt;
}

std::size_t Device::get_free_bytes() const {
  const ContextGuard scope(*this);
  std::size_t free = 0;
  std::size_t total = 0;
  SNUGFIT_CUDA(cuMemGetInfo, &free, &total);
  return free;
}

int Device::get_attribute(int attribute_id) const {
  int value = 0;
  // An older driver rejects an unknown attribute, which means that it lacks the feature.
  const CUresult result = get_api().cuDeviceGetAttribute(
      &value, static_cast<CUdevice_attribute>(attribute_id), handle_);
  return result == CUDA_SUCCESS ? value : 0;
}

bool Device::may_be_capturing(Stream stream) const {
  const ContextGuard scope(*this);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = get_api().cuStreamIsCapturing(stream, &status);
  return result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void synchronize(CUctx_st* context) {
  const ContextGuard scope(context);
  check_result(get_api().cuCtxSynchronize(), "cuCtxSynchronize");
}

ContextGuard::ContextGuard(CUctx_st* context) {
  CUcontext current = nullptr;
  SNUGFIT_CUDA(cuCtxGetCurrent, &current);
  if (current != context) {
    SNUGFIT_CUDA(cuCtxPushCurrent, context);
    has_pushed_ = true;
  }
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  const CUresult result = get_api().cuThreadExchangeStreamCaptureMode(&mode);
  if (result != CUDA_SUCCESS) pop_context();
  check_result(result, "cuThreadExchangeStreamCaptureMode");
  capture_mode_ = mode;
}

ContextGuard::~ContextGuard() {
  auto mode = static_cast<CUstreamCaptureMode>(capture_mode_);
  SNUGFIT_CUDA_TRY(cuThreadExchangeStreamCaptureMode, &mode);
  pop_context();
}

void ContextGuard::pop_context() const noexcept {
  CUcontext popped = nullptr;
  if (has_pushed_) SNUGFIT_CUDA_TRY(cuCtxPopCurrent, &popped);
}

}  // namespace snugfit::driver
