#pragma once

// Opening a GPU, and finding the queue that this thread's work goes to.

#include <cstdint>
#include <mutex>
#include <string>

#include "sinter/core/capturing.hpp"
#include "sinter/core/gpu.hpp"
#include "sinter/cuda/runtime/check.hpp"

namespace sinter::detail::cuda {

inline Cuda current_device() {
  Cuda device;
  check(cudaGetDevice(&device.ordinal), "cudaGetDevice");
  return device;
}

/// Makes a GPU current for as long as this object lives, and then restores the caller's if that has a context. A thread
/// that never chose a GPU is on number 0, and to restore that would make a context there, of some hundred megabytes.
class CurrentDevice {
 public:
  explicit CurrentDevice(Cuda device) : previous_(current_device()), has_switched_(previous_ != device) {
    if (has_switched_) check(cudaSetDevice(device.ordinal), "cudaSetDevice");
  }
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;
  ~CurrentDevice() {
    if (has_switched_ && !driver::lacks_context(previous_)) succeeded(cudaSetDevice(previous_.ordinal));
  }

 private:
  Cuda previous_;
  bool has_switched_;
};

/// Lets this thread allocate and query while a stream is capturing. Use it only around calls that are not part of the
/// graph.
class OutsideCapture {
 public:
  OutsideCapture() { succeeded(cudaThreadExchangeStreamCaptureMode(&mode_)); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() { succeeded(cudaThreadExchangeStreamCaptureMode(&mode_)); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

inline void require_started() {
  const cudaError_t code = startup().code;
  if (code != cudaSuccess) fail<DeviceError>({"no usable GPU: ", explain_startup(code)});
}

/// Explains why Sinter's kernels cannot run on this GPU. The text is empty where they can.
[[gnu::cold]] inline std::string find_problem(Cuda device) {
  const int count = startup().device_count;
  if (device.ordinal < 0 || device.ordinal >= count) return explain_ordinal(count);
  if (architecture_of(device.ordinal) < oldest_architecture) return explain_missing_image(device.ordinal);
  cudaError_t code = cudaInitDevice(device.ordinal, 0, 0);
  if (succeeded(code)) {
    const CurrentDevice current(device);
    const OutsideCapture outside;
    code = load_a_kernel();
    if (succeeded(code)) return {};
    // Where .cu files differ in their architectures, one's kernel says nothing of another's, and each launch reports.
    if (is_missing_image(code)) return BuiltFile::all_agree() ? explain_missing_image(device.ordinal) : std::string();
  }
  if (is_fault(code)) fail_after_fault(code);
  return explain_startup(code);
}

/// Creates a memory pool for Sinter alone, because the default pool is shared and hands its memory back at every wait.
/// Returns null on a GPU without pools.
[[gnu::cold]] inline cudaMemPool_t create_pool(Cuda device) {
  int supported = 0;
  if (!succeeded(cudaDeviceGetAttribute(&supported, cudaDevAttrMemoryPoolsSupported, device.ordinal)) || !supported) {
    return nullptr;
  }
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, device.ordinal};
  cudaMemPool_t pool = nullptr;
  if (!succeeded(cudaMemPoolCreate(&pool, &properties))) return nullptr;
  std::uint64_t keep_everything = UINT64_MAX;
  succeeded(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_everything));
  return pool;
}

[[gnu::cold, gnu::noinline]] inline Gpu& open_gpu(Cuda device) {
  require_started();
  static constinit ProcessWide<std::mutex> opening{"opening a GPU"};
  const std::lock_guard lock(*opening);
  std::atomic<Gpu*>* slot = &*first_gpu;
  for (; slot->load() != nullptr; slot = &slot->load()->next) {
    if (slot->load()->device == device) return *slot->load();
  }
  if (const std::string problem = find_problem(device); !problem.empty()) {
    fail<DeviceError>({device_name(device), " cannot be used: ", problem});
  }
  const CurrentDevice current(device);
  const OutsideCapture outside;
  cudaStream_t side_stream = nullptr;
  check(cudaStreamCreateWithFlags(&side_stream, cudaStreamNonBlocking), "cudaStreamCreate");
  auto* gpu = new Gpu(device);
  gpu->architecture = architecture_of(device.ordinal);
  gpu->pool = create_pool(device);
  gpu->side_stream = side_stream;
  slot->store(gpu);
  return *gpu;
}

/// Returns the state of a GPU, opening it on first use. Throws unless the GPU can be used.
inline Gpu& gpu_of(Cuda device) {
  if (!forked->load(std::memory_order_relaxed)) {
    for (Gpu* gpu = *first_gpu; gpu != nullptr; gpu = gpu->next) {
      if (gpu->device == device) return *gpu;
    }
  }
  return open_gpu(device);
}

[[noreturn, gnu::cold]] inline void fail_on_other_gpu(Cuda recorded, Cuda used) {
  fail<ValueError>({"capture: the body uses ", device_name(used), ", but only ", device_name(recorded),
                    " is recorded. Move that work out of the body"});
}

/// The queue for this thread's work. Under capture the work is recorded instead, on the GPU's capture stream.
inline Queue& current_queue(Cuda device) {
  if (capture_on(Host{}) != 0) {
    fail<ValueError>({"capture: the body works on ", device_name(device),
                      ", but a capture on Host records only work on Host. Move that work out of the body"});
  }
  Gpu& gpu = gpu_of(device);
  if (const Recording* recording = this_thread->recording) {
    if (&recording->outer.gpu != &gpu) fail_on_other_gpu(recording->outer.gpu.device, device);
    return recording->outer;
  }
  for (const ActiveScope* scope = this_thread->scope; scope != nullptr; scope = scope->outer) {
    if (&scope->queue->gpu == &gpu) return *scope->queue;
  }
  return gpu.default_queue;
}

/// Reports which GPUs are usable. It starts CUDA on each, since only that shows whether Sinter's kernels load there.
[[gnu::cold]] inline Diagnosis diagnose() {
  const Startup started = startup();
  Diagnosis found;
  found.text = text(
      {"Built with CUDA ", describe_version(CUDART_VERSION), " for architectures: ", list_architectures(", "), "."});
  if (started.code != cudaSuccess) {
    found.text += text({"\nNo usable GPU: ", explain_startup(started.code), "."});
    return found;
  }
  found.text += text({"\nThe driver supports CUDA ", describe_version(driver_version()), "."});
  if (const char* visible = visible_devices()) {
    found.text += text({"\nCUDA_VISIBLE_DEVICES=\"", visible, "\" hides any GPU that it does not list."});
  }
  for (Cuda device; device.ordinal < started.device_count; ++device.ordinal) {
    std::string problem;
    try {
      problem = find_problem(device);
    } catch (const Error& error) {
      problem = error.what();
    }
    if (problem.empty()) found.usable.push_back(device);
    found.text += problem.empty()
                      ? text({"\n", device_name(device), " is usable: ", describe_card(device.ordinal), "."})
                      : text({"\n", device_name(device), " cannot be used: ", problem, "."});
  }
  return found;
}

}  // namespace sinter::detail::cuda
