// Error names and descriptions.

#include <algorithm>
#include <iterator>

#include "env/simulator/cuda_names.h"

namespace {

struct ErrorText {
  int code;
  const char* driver_name;
  const char* runtime_name;
  const char* text;
};

#define ERROR_TEXT(driver, runtime, text) \
  ErrorText { CUDA_ERROR_##driver, "CUDA_ERROR_" #driver, "cudaError" #runtime, text }

constexpr ErrorText kErrors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "cudaSuccess", "no error"},
    ERROR_TEXT(INVALID_VALUE, InvalidValue, "invalid argument"),
    ERROR_TEXT(OUT_OF_MEMORY, MemoryAllocation, "out of memory"),
    ERROR_TEXT(NOT_INITIALIZED, InitializationError, "initialization error"),
    ERROR_TEXT(DEINITIALIZED, CudartUnloading, "driver shutting down"),
    ERROR_TEXT(NO_DEVICE, NoDevice, "no CUDA-capable device is detected"),
    ERROR_TEXT(INVALID_DEVICE, InvalidDevice, "invalid device ordinal"),
    ERROR_TEXT(INVALID_CONTEXT, DeviceUninitialized, "invalid device context"),
    ERROR_TEXT(PEER_ACCESS_UNSUPPORTED, PeerAccessUnsupported, "peer access is not supported"),
    ERROR_TEXT(OPERATING_SYSTEM, OperatingSystem, "a call to the operating system failed"),
    ERROR_TEXT(INVALID_HANDLE, InvalidResourceHandle, "invalid resource handle"),
    ERROR_TEXT(ILLEGAL_STATE, IllegalState, "the resource is in the wrong state for the call"),
    ERROR_TEXT(NOT_FOUND, SymbolNotFound, "named symbol not found"),
    ERROR_TEXT(NOT_READY, NotReady, "device not ready"),
    ERROR_TEXT(ILLEGAL_ADDRESS, IllegalAddress, "an illegal memory access was encountered"),
    ERROR_TEXT(PEER_ACCESS_ALREADY_ENABLED, PeerAccessAlreadyEnabled,
               "peer access is already enabled"),
    ERROR_TEXT(PEER_ACCESS_NOT_ENABLED, PeerAccessNotEnabled, "peer access has not been enabled"),
    ERROR_TEXT(CONTEXT_IS_DESTROYED, ContextIsDestroyed, "context is destroyed"),
    ERROR_TEXT(HOST_MEMORY_ALREADY_REGISTERED, HostMemoryAlreadyRegistered, "already registered"),
    ERROR_TEXT(HOST_MEMORY_NOT_REGISTERED, HostMemoryNotRegistered, "not registered"),
    ERROR_TEXT(LAUNCH_FAILED, LaunchFailure, "unspecified launch failure"),
    ERROR_TEXT(NOT_PERMITTED, NotPermitted, "operation not permitted"),
    ERROR_TEXT(NOT_SUPPORTED, NotSupported, "operation not supported on the simulated GPU"),
    ERROR_TEXT(STREAM_CAPTURE_UNSUPPORTED, StreamCaptureUnsupported,
               "operation not permitted when stream is capturing"),
    ERROR_TEXT(STREAM_CAPTURE_INVALIDATED, StreamCaptureInvalidated,
               "operation failed due to a previous error during capture"),
    ERROR_TEXT(STREAM_CAPTURE_MERGE, StreamCaptureMerge, "two captures would merge"),
    ERROR_TEXT(STREAM_CAPTURE_UNMATCHED, StreamCaptureUnmatched,
               "the capture began on another stream"),
    ERROR_TEXT(STREAM_CAPTURE_UNJOINED, StreamCaptureUnjoined, "the capture has unjoined work"),
    ERROR_TEXT(STREAM_CAPTURE_ISOLATION, StreamCaptureIsolation,
               "a capture can't wait for uncaptured work"),
    ERROR_TEXT(STREAM_CAPTURE_IMPLICIT, StreamCaptureImplicit,
               "the default stream would wait for a capturing stream"),
    ERROR_TEXT(CAPTURED_EVENT, CapturedEvent, "the event was last recorded in a capture"),
    ERROR_TEXT(STREAM_CAPTURE_WRONG_THREAD, StreamCaptureWrongThread,
               "the capture began on another thread"),
    ERROR_TEXT(UNKNOWN, Unknown, "unknown error"),
};

const char* get_error_text(int code, const char* ErrorText::* field, const char* fallback) {
  const auto* found = std::ranges::find(kErrors, code, &ErrorText::code);
  return found == std::end(kErrors) ? fallback : found->*field;
}

CUresult get_driver_error_text(int code, const char* ErrorText::* field, const char** text) {
  if (text == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *text = get_error_text(code, field, nullptr);
  return *text == nullptr ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

constexpr const char* kUnrecognized = "unrecognized error code";

}  // namespace

extern "C" {

CUresult cuGetErrorName(CUresult error, const char** name) {
  return get_driver_error_text(error, &ErrorText::driver_name, name);
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  return get_driver_error_text(error, &ErrorText::text, text);
}

const char* cudaGetErrorName(cudaError_t error) {
  return get_error_text(error, &ErrorText::runtime_name, kUnrecognized);
}

const char* cudaGetErrorString(cudaError_t error) {
  return get_error_text(error, &ErrorText::text, kUnrecognized);
}

}  // extern "C"
