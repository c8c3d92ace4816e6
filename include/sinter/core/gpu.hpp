#pragma once

// Streams, graphs and the other names of a GPU. Each is a template over a class that only nvcc sees specialised for
// Cuda, so that in a .cpp file it is a compile error that names the cure.

#include <concepts>
#include <iosfwd>
#include <string>
#include <utility>
#include <vector>

#include "sinter/core/tensor.hpp"

namespace sinter {
namespace detail {

template <class Device>
struct NeedsNvcc {
  static_assert(never<Device>, "sinter: this works on a GPU, so nvcc must compile it; move it to a .cu file");
};

template <class Device>
struct Platform : NeedsNvcc<Device> {};
template <class Device>
class StreamOn : NeedsNvcc<Device> {};
template <class Device>
class StreamScopeOn : NeedsNvcc<Device> {};
template <class Device>
class EventOn : NeedsNvcc<Device> {};
template <class Device>
class GraphOn : NeedsNvcc<Device> {};

/// What `diagnose` found.
struct Diagnosis {
  /// A line for each GPU; for whatever does not work, the cause and the cure.
  std::string text;
  /// The GPUs that this program can run on.
  std::vector<Cuda> usable;
};

template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, const Diagnosis& found) {
  return out << found.text;
}

}  // namespace detail

/// A shared handle to a queue of work on one GPU.
using Stream = detail::StreamOn<Cuda>;
/// Sends this thread's work to a Stream or a cudaStream_t for as long as it lives.
using StreamScope = detail::StreamScopeOn<Cuda>;
/// The point that a stream's queue had reached when the event was made.
using Event = detail::EventOn<Cuda>;

/// The number of GPUs that CUDA shows. Where it is 0, `diagnose` says why.
template <std::same_as<Cuda> Device = Cuda>
int device_count() noexcept {
  return detail::Platform<Device>::device_count();
}

/// A printable report on the driver and each GPU.
template <std::same_as<Cuda> Device = Cuda>
detail::Diagnosis diagnose() {
  return detail::Platform<Device>::diagnose();
}

/// The stream that this thread's work on `device` goes to.
template <class Device = Cuda>
auto current_stream(Device device = {}) {
  static_assert(std::same_as<Device, Cuda>, "sinter: only a GPU has streams; pass Cuda{}");
  return detail::StreamOn<Device>::current(device);
}

/// Calls `body` once to record its work, and returns a callable that replays that work: on a GPU as one launch.
template <class Device, class Body>
[[nodiscard]] auto capture(Device device, Body&& body) {
  static_assert(detail::DeviceTag<Device>, "sinter: capture takes a device and then the body; pass Host{} or Cuda{}");
  return detail::GraphOn<Device>::record(device, body);
}

/// A copy of `x` in page-locked host memory, from which `.to(Cuda{})` copies without holding up the host.
template <detail::TensorLike X, std::same_as<Cuda> Device = Cuda>
auto pinned(const X& x) {
  static_assert(std::same_as<detail::DeviceOf<X>, Host>, "sinter: pinned takes host data; copy first with .to(Host{})");
  using T = detail::ValueOf<X>;
  const auto shape = x.shape();
  detail::StorageRef storage =
      detail::Platform<Device>::allocate_pinned(detail::checked_bytes("pinned", shape.dims(), sizeof(T)));
  T* data = static_cast<T*>(storage->data);
  Tensor<T, detail::rank_of<X>, Host> copy(std::move(storage), data, shape, detail::row_major_strides(shape), Host{});
  copy.assign(x);
  return copy;
}

}  // namespace sinter
