#pragma once

// Storage over GPU memory that the user allocated, as `wrap` and `from_dlpack` make it.

#include <cstddef>
#include <utility>

#include "sinter/cuda/runtime/ordering.hpp"

namespace sinter::detail::cuda {

class BorrowedStorage final : public DeviceStorage {
 public:
  BorrowedStorage(Gpu& gpu, StorageRef owner) : gpu_(gpu), owner_(std::move(owner)) { borrowed = true; }

 private:
  /// The owner knows nothing of our streams, so it gets its memory back only when they are done with it.
  void dispose() noexcept override {
    if (owner_) finish_quietly(gpu_, other_queues);
    delete this;
  }

  Gpu& gpu_;
  StorageRef owner_;
};

inline cudaPointerAttributes attributes_of(const void* pointer) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, pointer), "cudaPointerGetAttributes");
  return attributes;
}

/// Whether the GPU can use the pointer: it must be that GPU's memory, managed memory, or pinned host memory that the
/// GPU sees at the same address.
inline bool is_reachable(Cuda device, const cudaPointerAttributes& found, const void* pointer) {
  if (found.type == cudaMemoryTypeDevice) return found.device == device.ordinal;
  return found.type != cudaMemoryTypeUnregistered && found.devicePointer == pointer;
}

inline void check_reachable(Cuda device, const void* data, std::size_t bytes) {
  const CurrentDevice current(device);
  const OutsideCapture outside;
  const cudaPointerAttributes found = attributes_of(data);
  if (found.type == cudaMemoryTypeDevice && found.device != device.ordinal) {
    fail<ValueError>({"wrap: this memory is on ", device_name(Cuda{found.device}), ", not on ", device_name(device),
                      ". Wrap it there, and copy it across with .to(device)"});
  }
  if (!is_reachable(device, found, data)) {
    fail<ValueError>({"wrap: this pointer is not memory that ", device_name(device), " can use: it is ordinary host ",
                      "memory, or was freed. Wrap host memory on Host{}, and copy it across with .to(device)"});
  }
  const void* last = static_cast<const char*>(data) + (bytes - 1);
  if (!is_reachable(device, attributes_of(last), last)) {
    fail<ValueError>({"wrap: the shape covers ", bytes, " bytes, which runs past the end of this memory on ",
                      device_name(device), ". Check the shape, the strides and the element type"});
  }
}

inline StorageRef adopt(Cuda device, void* data, std::size_t bytes, StorageRef owner) {
  Gpu& gpu = gpu_of(device);
  if (bytes > 0) check_reachable(device, data, bytes);
  StorageRef storage(new BorrowedStorage(gpu, std::move(owner)));
  storage->data = data;
  storage->bytes = bytes;
  return storage;
}

}  // namespace sinter::detail::cuda
