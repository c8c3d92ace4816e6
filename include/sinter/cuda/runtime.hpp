#pragma once

// The GPU's memory, streams, graphs and diagnoses: all of the Cuda back end but its kernels.

#include <cstddef>
#include <cstdint>

#include "sinter/core/gpu.hpp"
#include "sinter/cuda/abilities.hpp"
#include "sinter/cuda/runtime/copy.hpp"
#include "sinter/cuda/runtime/graph.hpp"
#include "sinter/cuda/runtime/launch.hpp"
#include "sinter/cuda/runtime/random.hpp"
#include "sinter/cuda/runtime/stream.hpp"
#include "sinter/lower/evaluation.hpp"

namespace sinter::detail {

/// Its functions are templates, so that only a file that calls them compiles them, and a prebuilt library can hold
/// them.
template <>
struct Runtime<Cuda> {
  template <class Device>
  static StorageRef allocate(Device device, std::size_t bytes);
  template <class Device>
  static StorageRef adopt(Device device, void* data, std::size_t bytes, StorageRef owner);
  template <class Device>
  static void touch(Device device, Storage& storage, Access access);
  template <class Device>
  static void upload(Device device, Storage& target, void* to, Storage* source, const void* from, std::size_t bytes);
  template <class Device>
  static void download(Device device, Storage& source, const void* from, void* to, std::size_t bytes);
  template <class Device>
  static void transfer(Device to_device, Storage& target, void* to, Device from_device, Storage& source,
                       const void* from, std::size_t bytes);
  template <class Device>
  static RandomStream reserve_random(Device device, std::uint64_t counters);
  template <class Device>
  static void synchronize(Device device);
  template <class Device>
  static MemoryStats memory_stats(Device device);
  template <class Device>
  static void empty_cache(Device device);
};

/// Lets a .cpp file reshape a Cuda tensor. Whichever file makes such a tensor has called this.
template <class Device>
void enable_compacting() {
  [[maybe_unused]] static const bool is_set = (*Abilities<Cuda>::copier = &copy_compactly<Device>, true);
}

template <class Device>
[[gnu::noinline]] StorageRef Runtime<Cuda>::allocate(Device device, std::size_t bytes) {
  enable_compacting<Device>();
  return cuda::allocate(cuda::current_queue(device), bytes, cuda::Purpose::tensor);
}
template <class Device>
StorageRef Runtime<Cuda>::adopt(Device device, void* data, std::size_t bytes, StorageRef owner) {
  enable_compacting<Device>();
  return cuda::adopt(device, data, bytes, std::move(owner));
}
template <class Device>
[[gnu::noinline]] void Runtime<Cuda>::touch(Device device, Storage& storage, Access access) {
  cuda::touch(device, storage, access);
}
template <class Device>
void Runtime<Cuda>::upload(Device device, Storage& target, void* to, Storage* source, const void* from,
                           std::size_t bytes) {
  cuda::upload(device, target, to, source, from, bytes);
}
template <class Device>
void Runtime<Cuda>::download(Device device, Storage& source, const void* from, void* to, std::size_t bytes) {
  cuda::download(device, source, from, to, bytes);
}
template <class Device>
void Runtime<Cuda>::transfer(Device to_device, Storage& target, void* to, Device from_device, Storage& source,
                             const void* from, std::size_t bytes) {
  cuda::transfer(to_device, target, to, from_device, source, from, bytes);
}
template <class Device>
RandomStream Runtime<Cuda>::reserve_random(Device device, std::uint64_t counters) {
  return cuda::reserve_random(device, counters);
}
template <class Device>
void Runtime<Cuda>::synchronize(Device device) {
  cuda::synchronize(device);
}
template <class Device>
MemoryStats Runtime<Cuda>::memory_stats(Device device) {
  return cuda::memory_stats(cuda::gpu_of(device));
}
template <class Device>
void Runtime<Cuda>::empty_cache(Device device) {
  cuda::Gpu& gpu = cuda::gpu_of(device);
  cuda::refuse_wait_under_capture("empty_cache");
  cuda::release_cached(gpu);
}

template <>
struct Platform<Cuda> {
  static int device_count() noexcept { return cuda::startup().device_count; }
  template <class = void>
  static Diagnosis diagnose();
  static StorageRef allocate_pinned(std::size_t bytes) { return cuda::PinnedBlock::allocate(bytes); }
};

template <class>
Diagnosis Platform<Cuda>::diagnose() {
  return cuda::diagnose();
}

}  // namespace sinter::detail
