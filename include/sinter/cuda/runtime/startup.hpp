#pragma once

// Starting CUDA, and saying why it did not start.

#include <cuda_runtime_api.h>
#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <string>

#include "sinter/core/device.hpp"
#include "sinter/core/process_state.hpp"
#include "sinter/cuda/runtime/driver.hpp"
#include "sinter/cuda/runtime/system_files.hpp"

namespace sinter::detail::cuda {

/// Set in the child of a fork, where neither CUDA nor a lock of the parent's may be used.
inline constinit ProcessWide<std::atomic<bool>> forked{"forked after CUDA started", false};

struct Startup {
  cudaError_t code = cudaSuccess;
  int device_count = 0;
};

/// Starts CUDA on the first call, and returns how that went. CUDA starts once in a process, and never recovers from a
/// failed start. Each shared library asks for itself, since it may have its own copy of the CUDA runtime.
inline Startup startup() noexcept {
  if (forked->load(std::memory_order_relaxed)) return {cudaErrorInitializationError};
  static const Startup result = [] {
    pthread_atfork(nullptr, nullptr, [] { forked->store(true, std::memory_order_relaxed); });
    int count = 0;
    const cudaError_t code = cudaGetDeviceCount(&count);
    driver::find_functions();
    if (code == cudaSuccess && count > 0) return Startup{cudaSuccess, count};
    cudaGetLastError();
    return Startup{code == cudaSuccess ? cudaErrorNoDevice : code};
  }();
  return result;
}

[[gnu::cold]] inline std::string describe_code(cudaError_t code) {
  return text({cudaGetErrorString(code), " (", cudaGetErrorName(code), ", ", static_cast<int>(code), ")"});
}

[[gnu::cold]] inline std::string describe_version(int version) {
  return text({version / 1000, ".", version % 1000 / 10});
}

/// The newest CUDA that the driver supports, or 0 where there is no driver.
inline int driver_version() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess ? version : 0;
}

inline const char* visible_devices() { return std::getenv("CUDA_VISIBLE_DEVICES"); }

inline constexpr const char* driver_needed =
    CUDART_VERSION >= 13000 ? "CUDA 13 needs version 580 or later" : "CUDA 12 needs version 525 or later";
inline constexpr const char* no_hardware =
    "this machine has no NVIDIA GPU: none is on its PCI bus. Use Host{}, or run on a machine that has one";
inline constexpr const char* fork_cure =
    "Fork before the first use of CUDA, device_count() included, or call exec in the child, or use threads. Host "
    "tensors work in the child";
inline constexpr const char* container_cure =
    "In a container, pass the GPU in: docker run --gpus all, with the NVIDIA Container Toolkit";

[[gnu::cold]] inline std::string explain_missing_driver() {
  if (is_wsl()) return "no NVIDIA driver was found. Under WSL, install the driver in Windows, and none in Linux";
  if (is_module_loaded("nvidia") == Finding::yes) {
    return text({"the NVIDIA kernel module is loaded, but the driver's library, libcuda.so.1, was not found. ",
                 container_cure, ". Elsewhere, install the driver's libraries and run ldconfig"});
  }
  const Finding hardware = has_nvidia_hardware();
  if (hardware == Finding::no) return no_hardware;
  return text({hardware == Finding::yes ? "this machine has an NVIDIA GPU, but no NVIDIA driver is installed. Install"
                                        : "no NVIDIA driver is installed. If this machine has an NVIDIA GPU, install",
               " a driver for CUDA ", describe_version(CUDART_VERSION), " or later, and reboot. ", container_cure});
}

[[gnu::cold]] inline std::string explain_unloaded_module() {
  const char* cure =
      "Run sudo modprobe nvidia, or reboot; after a kernel update, rebuild it with sudo dkms autoinstall";
  if (is_secure_boot_on()) {
    cure =
        "Secure Boot is on, and refuses unsigned modules. Install your distribution's signed driver, enrol the "
        "module's key with mokutil --import, or turn Secure Boot off";
  } else if (is_module_loaded("nouveau") == Finding::yes) {
    cure = "The nouveau module holds the GPU. Blacklist nouveau, and reboot";
  }
  return text({"the NVIDIA driver is installed, but its kernel module is not loaded. ", cure});
}

/// Why an installed driver reaches no GPU. Empty where the system's files show nothing wrong.
[[gnu::cold]] inline std::string explain_unreachable_hardware() {
  const Finding module = is_module_loaded("nvidia");
  const Finding hardware = has_nvidia_hardware();
  if (module == Finding::no && hardware == Finding::yes) return explain_unloaded_module();
  if (module != Finding::yes && hardware != Finding::yes) return {};
  if (module == Finding::yes && is_module_loaded("nvidia_uvm") == Finding::no) {
    return "the nvidia_uvm kernel module, which CUDA needs, is not loaded. Run sudo modprobe nvidia_uvm";
  }
  for (const char* path : {"/dev/nvidiactl", "/dev/nvidia-uvm"}) {
    const int error = access_error(path, R_OK | W_OK);
    if (error == 0) continue;
    return text({"this process has no access to the GPU's device files: ", path,
                 error == ENOENT ? " is missing. " : " may not be opened. ", container_cure, ". Elsewhere, ",
                 error == ENOENT ? "run sudo nvidia-modprobe -u -c 0" : "join the group that owns the file"});
  }
  return {};
}

[[gnu::cold]] inline std::string explain_no_device() {
  std::string cause = explain_unreachable_hardware();
  if (const char* visible = visible_devices()) {
    const bool names_none = visible[0] == '\0' || visible[0] == '-';
    if (!names_none && !cause.empty()) return text({cause, ". Also check CUDA_VISIBLE_DEVICES=\"", visible, "\""});
    return text({"CUDA_VISIBLE_DEVICES=\"", visible, "\" hides every GPU. Unset it, or set it to numbers that ",
                 "nvidia-smi -L lists; the first GPU is 0"});
  }
  if (!cause.empty()) return cause;
  if (has_nvidia_hardware() == Finding::no) return no_hardware;
  return text({"the NVIDIA driver finds no GPU. See whether nvidia-smi -L lists one. ", container_cure});
}

/// The cause and the cure of a code that CUDA gave as it started.
[[gnu::cold]] inline std::string explain_startup(cudaError_t code) {
  if (*forked) return text({"CUDA was started before this process was made by fork, and cannot be used. ", fork_cure});
  switch (code) {
    case cudaErrorStubLibrary:
      return "the toolkit's stub library was loaded in place of the driver's libcuda.so.1. Take the stubs folder out "
             "of LD_LIBRARY_PATH and the program's rpath; it is only for linking";
    case cudaErrorInsufficientDriver:
      if (driver_version() == 0) return explain_missing_driver();
      [[fallthrough]];
    case cudaErrorCallRequiresNewerDriver:
      return text({"the NVIDIA driver is too old: it supports CUDA ", describe_version(driver_version()),
                   ", and this program was built with CUDA ", describe_version(CUDART_VERSION), ". Update the driver; ",
                   driver_needed});
    case cudaErrorNoDevice: return explain_no_device();
    case cudaErrorSystemDriverMismatch:
      return "the driver's kernel module and its library differ in version, as they do after an update. Reboot";
    case cudaErrorCompatNotSupportedOnDevice:
      return "a forward-compatibility libcuda was loaded, which this GPU does not support. Take the compat folder out "
             "of the library path, and update the driver";
    case cudaErrorSystemNotReady:
      return "a daemon that the driver needs is not running. Start it: sudo systemctl start nvidia-fabricmanager";
    case cudaErrorDevicesUnavailable:
      return "the GPU is busy: another process holds it in exclusive mode. End that process, or share the GPU with "
             "sudo nvidia-smi -c DEFAULT";
    case cudaErrorMemoryAllocation:
      return "CUDA had too little memory to start. See in nvidia-smi what fills the GPU; under AddressSanitizer, set "
             "ASAN_OPTIONS=protect_shadow_gap=0";
    case cudaErrorCudartUnloading: return "CUDA has shut down, as it does when main returns. Finish GPU work before";
    default: break;
  }
  if (std::string cause = explain_unreachable_hardware(); !cause.empty()) return cause;
  return text({"CUDA did not start: ", describe_code(code), ". See whether nvidia-smi works",
               code == cudaErrorInitializationError ? ". A fork after CUDA started also does this. " : "",
               code == cudaErrorInitializationError ? fork_cure : ""});
}

[[gnu::cold]] inline std::string explain_ordinal(int device_count) {
  std::string found =
      device_count == 1
          ? "there is one GPU, and it is number 0. Use Cuda{0}"
          : text({"there are ", device_count, " GPUs, numbered 0 to ", device_count - 1, ". Use one of those"});
  if (const char* visible = visible_devices()) {
    found += text({". CUDA_VISIBLE_DEVICES=\"", visible, "\" hides any others, and renumbers the rest from 0"});
  }
  return found;
}

}  // namespace sinter::detail::cuda
