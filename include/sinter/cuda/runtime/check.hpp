#pragma once

// Turns CUDA's error codes into exceptions that name the cause and the cure.

#include <string>

#include "sinter/cuda/runtime/architectures.hpp"
#include "sinter/cuda/runtime/state.hpp"

namespace sinter::detail::cuda {

/// Whether the code is a sticky error, left by a kernel that faulted. Every later CUDA call gives the same code, and
/// only a new process recovers.
inline bool is_fault(cudaError_t code) {
  // Toolkits before 12.8 have no names for these two, but a newer driver may give them.
  constexpr int contained = 226;
  constexpr int tensor_memory_leak = 721;
  return code == cudaErrorECCUncorrectable || code == contained || code == cudaErrorIllegalAddress ||
         code == cudaErrorLaunchTimeout || code == cudaErrorAssert ||
         (code >= cudaErrorHardwareStackError && code <= cudaErrorLaunchFailure) || code == tensor_memory_leak ||
         code == cudaErrorMpsClientTerminated || code == cudaErrorExternalDevice;
}

inline bool is_invalidated_capture(cudaError_t code) {
  return code >= cudaErrorStreamCaptureUnsupported && code <= cudaErrorStreamCaptureWrongThread;
}

/// Whether SINTER_SYNC=1 is set, which makes the host wait before and after each launch.
inline bool waits_for_each_launch() {
  static const bool on = [] {
    const char* value = std::getenv("SINTER_SYNC");
    return value != nullptr && value[0] != '\0' && value[0] != '0';
  }();
  return on;
}

[[gnu::cold]] inline std::string list_launches_since_last_wait() {
  std::string list;
  for (const Gpu* gpu = *first_gpu; gpu != nullptr; gpu = gpu->next) {
    for (const Queue* queue = &gpu->default_queue; queue != nullptr; queue = queue->next) {
      const std::uint64_t end = queue->log.end();
      std::uint64_t position = queue->log.begin();
      if (position >= end) continue;
      list +=
          text({"\n  on ", queue->is_default() ? "the default" : "a", " stream of ", device_name(gpu->device), ":"});
      if (end - position > LaunchLog::kept) {
        list += text({"\n    (", end - position - LaunchLog::kept, " earlier ones)"});
        position = end - LaunchLog::kept;
      }
      for (; position < end; ++position) list += text({"\n    ", describe(queue->log[position])});
    }
  }
  return list;
}

inline constexpr const char* after_a_fault = "CUDA cannot be used again until the process restarts";

/// Throws for a sticky error. The message lists the launches that may have caused it, and not the call that happened to
/// report it.
[[noreturn, gnu::cold]] inline void fail_after_fault(cudaError_t code) {
  const std::string launches = list_launches_since_last_wait();
  fail<DeviceError>({"an earlier kernel failed on the GPU: ", describe_code(code), ". ", after_a_fault, ". ",
                     launches.empty() ? "Sinter launched nothing since the last good wait, so it was one of the "
                                        "program's own kernels. Find it with compute-sanitizer"
                                      : "Run with SINTER_SYNC=1 to find the exact one. It is one of the program's own "
                                        "kernels, or one of Sinter's launches since the last good wait:",
                     launches});
}

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_with_code(cudaError_t code, const char* call) {
  if (*forked) fail<DeviceError>({explain_startup(code)});
  // Clearing the error keeps it from being blamed on the next launch, which may be the user's.
  cudaGetLastError();
  if (is_fault(code)) fail_after_fault(code);
  if (code == cudaErrorMemoryAllocation) {
    fail<OutOfMemory>({call, ": CUDA is out of memory. Drop some tensors, or see in nvidia-smi what fills the GPU"});
  }
  if (int ordinal = 0; is_missing_image(code) && cudaGetDevice(&ordinal) == cudaSuccess) {
    fail<DeviceError>({call, " cannot run on ", device_name(Cuda{ordinal}), ": ", explain_missing_image(ordinal)});
  }
  if (is_invalidated_capture(code)) {
    fail<DeviceError>({"capture: something that CUDA cannot record was done during the capture, such as a launch on ",
                       "the default stream, a wait or cudaMalloc. Launch your own kernels on current_stream(device), ",
                       "and move the rest out of the body. CUDA says: ", describe_code(code)});
  }
  if (code == cudaErrorInitializationError || code == cudaErrorCudartUnloading || code == cudaErrorDevicesUnavailable ||
      code == cudaErrorCallRequiresNewerDriver) {
    fail<DeviceError>({call, ": ", explain_startup(code)});
  }
  fail<DeviceError>({call, " failed: ", describe_code(code)});
}

inline void check(cudaError_t code, const char* call) {
  if (code != cudaSuccess) fail_with_code(code, call);
}

/// Returns whether a CUDA call worked, and clears its error. It is for calls whose failure is handled or does not
/// matter.
inline bool succeeded(cudaError_t code) noexcept {
  if (code != cudaSuccess && code == cudaPeekAtLastError()) cudaGetLastError();
  return code == cudaSuccess;
}

}  // namespace sinter::detail::cuda
