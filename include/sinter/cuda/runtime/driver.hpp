#pragma once

// What only the driver's own interface can say. Its functions are looked up in the library that CUDA has loaded, so
// that no program has to link that library.

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <atomic>

#include "sinter/core/device.hpp"
#include "sinter/core/process_state.hpp"

namespace sinter::detail::cuda::driver {

/// A function that returns 0 for success, or null where the driver is not loaded or lacks it.
template <class... Parameters>
[[gnu::cold]] auto find_function(const char* name) noexcept -> int (*)(Parameters...) {
  void* const library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  void* const function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) dlerror();  // or the program's next call of it would report our failure
  return reinterpret_cast<int (*)(Parameters...)>(function);
}

using GetContextState = int (*)(int ordinal, unsigned* flags, int* is_active);

/// Set when CUDA starts.
inline constinit ProcessWide<std::atomic<GetContextState>> get_context_state{"state of primary contexts"};

[[gnu::cold]] inline void find_functions() noexcept {
  if (const auto found = find_function<int, unsigned*, int*>("cuDevicePrimaryCtxGetState")) *get_context_state = found;
}

/// Whether the driver says that nothing in this process has made a context on the GPU.
inline bool lacks_context(Cuda device) noexcept {
  const GetContextState get_state = *get_context_state;
  unsigned flags = 0;
  int is_active = 0;
  return get_state != nullptr && get_state(device.ordinal, &flags, &is_active) == 0 && is_active == 0;
}

#if CUDART_VERSION >= 12080

inline cudaError_t get_stream_device(cudaStream_t stream, int* ordinal) { return cudaStreamGetDevice(stream, ordinal); }

#else

/// The driver and the runtime give an error the same number.
inline cudaError_t get_stream_device(cudaStream_t stream, int* ordinal) {
  static const auto get_context = find_function<cudaStream_t, void**>("cuStreamGetCtx");
  static const auto push_context = find_function<void*>("cuCtxPushCurrent_v2");
  static const auto get_device = find_function<int*>("cuCtxGetDevice");
  static const auto pop_context = find_function<void**>("cuCtxPopCurrent_v2");
  if (!get_context || !push_context || !get_device || !pop_context) return cudaErrorSharedObjectSymbolNotFound;
  void* context = nullptr;
  if (const int code = get_context(stream, &context)) return static_cast<cudaError_t>(code);
  if (const int code = push_context(context)) return static_cast<cudaError_t>(code);
  const int code = get_device(ordinal);
  pop_context(&context);
  return static_cast<cudaError_t>(code);
}

#endif

}  // namespace sinter::detail::cuda::driver
