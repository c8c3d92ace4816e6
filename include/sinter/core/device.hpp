#pragma once

#include <concepts>
#include <cstdint>

#include "sinter/core/attributes.hpp"
#include "sinter/core/errors.hpp"
#include "sinter/core/storage.hpp"

namespace sinter {

/// The CPU.
struct Host {
  friend constexpr bool operator==(Host, Host) = default;
};

/// One GPU, numbered as CUDA numbers them.
struct Cuda {
  int ordinal = 0;
  friend constexpr bool operator==(Cuda, Cuda) = default;
};

namespace detail {

template <class D>
concept DeviceTag = std::same_as<D, Host> || std::same_as<D, Cuda>;

[[gnu::cold]] inline std::string device_name(Host /*device*/) { return "Host"; }
[[gnu::cold]] inline std::string device_name(Cuda device) { return text({"Cuda{", device.ordinal, "}"}); }

/// What a back end can do, which decides how expressions are cut into stages. Each back end specialises it in a header
/// that any compiler can read, since `stage_count` and views work in every file:
///
///   bool has_host_memory         the host can read and write its memory
///   bool runs_any_epilogue       it runs any map on the tiles of a product, and so takes the `epilogue` of `gemm`
///   bool fuses_products          it has a kernel that computes products inside a map, a row stage or a reduction
///   bool keeps_rows_in_memory    keeping a value for a later pass over a row costs it a store and a load
///   bool skips_plans             its work can cost less than a plan, so its Stages have `shortcut<Target, N>()`
///   CopyCompactly<Device> compact_copier()      how it makes the copy that a reshape may need
template <class Device>
struct Abilities;

/// Copies an array to new row-major storage.
template <class Device>
using CopyCompactly = StorageRef (*)(Device, Storage&, void* data, Dims shape, Dims strides, int element_size);

enum class Access { read, write };

/// A reserved run of Philox counters, each of which gives four 32-bit words.
struct RandomStream {
  std::uint64_t seed = 0;
  std::uint64_t counter = 0;
  /// Set under capture: two words on the device, which replace `seed` and add to `counter` at each replay.
  StorageRef replay_state;
};

/// A device's memory and queue. Each back end specialises it, with:
///
///   StorageRef allocate(Device, size_t bytes)      uninitialised, aligned for any vector access
///   StorageRef adopt(Device, void* data, size_t bytes, StorageRef owner)      borrows the user's memory
///   void touch(Device, Storage&, Access)           the next work on the device uses this storage
///   void upload(Device, Storage& target, void* to, Storage* source, const void* from, size_t bytes)      from the host
///   void download(Device, Storage& source, const void* from, void* to, size_t bytes)      to the host; waits
///   void transfer(Device to_device, Storage& target, void* to, Device from_device, Storage& source,
///                 const void* from, size_t bytes)
///   RandomStream reserve_random(Device, uint64_t counters)
///   void synchronize(Device)
///   MemoryStats memory_stats(Device)
///   void empty_cache(Device)
///
/// Only nvcc sees the specialisation for Cuda, so no inline function differs between .cpp and .cu files.
template <class Device>
struct Runtime {
  static_assert(never<Device>,
                "sinter: this works on a GPU, so nvcc must compile it; move it to a .cu file. In a .cpp file a Cuda "
                "tensor can only be copied, viewed, asked its shape and destroyed");
};

}  // namespace detail

/// What a device's pool holds, in bytes.
struct MemoryStats {
  std::size_t in_use = 0;
  std::size_t cached = 0;
  std::size_t peak_in_use = 0;
  /// On a GPU: the workspaces of streams and graphs, which `in_use` leaves out.
  std::size_t scratch = 0;
};

/// Waits for all work on the device, and throws what went wrong in it.
template <detail::DeviceTag Device = Host>
void synchronize(Device device = {}) {
  detail::Runtime<Device>::synchronize(device);
}

template <detail::DeviceTag Device = Host>
MemoryStats memory_stats(Device device = {}) {
  return detail::Runtime<Device>::memory_stats(device);
}

/// Gives the memory that the device's pool keeps for reuse back to the system. On a GPU it waits for Sinter's work.
template <detail::DeviceTag Device = Host>
void empty_cache(Device device = {}) {
  detail::Runtime<Device>::empty_cache(device);
}

}  // namespace sinter
