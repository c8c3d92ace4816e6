#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "sinter/core/tensor.hpp"

// wrap(pointer, shape[, strides][, device[, owner]]) makes a tensor of the user's memory without copying it. Strides
// count elements. The tensor keeps `owner`, any movable object, until its last handle goes; without one, the memory
// must outlive them. A pointer to const gives a tensor that refuses writes.

namespace sinter {
namespace detail {

struct NoOwner {};

/// The lowest and highest element offsets that a layout reaches.
struct Span {
  Index low = 0;
  Index high = 0;
};

inline Span checked_span(Dims shape, Dims strides, std::size_t element_size) {
  const Index limit = INT64_MAX / 4 / static_cast<Index>(element_size);
  Span span;
  for (int axis = 0; axis < shape.rank; ++axis) {
    const Index steps = shape.values[axis] - 1;
    const Index stride = strides.values[axis];
    if (steps < 1) continue;
    const Index room = (limit - (span.high - span.low)) / steps;
    if (stride > room || stride < -room) fail<ValueError>({"wrap: strides ", strides, " are too large for ", shape});
    (stride < 0 ? span.low : span.high) += steps * stride;
  }
  return span;
}

}  // namespace detail

template <class T, int Rank, detail::DeviceTag Device = Host, class Owner = detail::NoOwner>
Tensor<std::remove_const_t<T>, Rank, Device> wrap(T* pointer, const Shape<Rank>& shape, const Shape<Rank>& strides,
                                                  Device device = {}, Owner owner = {}) {
  auto* data = const_cast<std::remove_const_t<T>*>(pointer);  // the storage remembers
  const bool is_empty = detail::checked_bytes("wrap", shape.dims(), sizeof(T)) == 0;
  if (data == nullptr && !is_empty) detail::fail<ValueError>({"wrap: the pointer is null, for ", shape.dims()});
  if (reinterpret_cast<std::uintptr_t>(data) % sizeof(T) != 0) {
    detail::fail<ValueError>({"wrap: the pointer must be aligned to its ", sizeof(T), "-byte elements. Copy the data"});
  }
  const detail::Span span =
      is_empty ? detail::Span{0, -1} : detail::checked_span(shape.dims(), strides.dims(), sizeof(T));
  detail::StorageRef held;
  if constexpr (!std::same_as<Owner, detail::NoOwner>) {
    held = detail::StorageRef(new detail::OwnerStorage<Owner>(std::move(owner)));
  }
  const auto bytes = static_cast<std::size_t>(span.high - span.low + 1) * sizeof(T);
  detail::StorageRef storage = detail::Runtime<Device>::adopt(device, data + span.low, bytes, std::move(held));
  storage->read_only = std::is_const_v<T>;
  return {std::move(storage), data, shape, strides, device};
}

template <class T, int Rank, detail::DeviceTag Device = Host, class Owner = detail::NoOwner>
auto wrap(T* pointer, const Shape<Rank>& shape, Device device = {}, Owner owner = {}) {
  detail::checked_bytes("wrap", shape.dims(), sizeof(T));
  return sinter::wrap(pointer, shape, detail::row_major_strides(shape), device, std::move(owner));
}

template <class T, std::size_t Rank, detail::DeviceTag Device = Host, class Owner = detail::NoOwner>
auto wrap(T* pointer, const detail::Extent (&shape)[Rank], Device device = {}, Owner owner = {}) {
  return sinter::wrap(pointer, detail::to_shape(shape), device, std::move(owner));
}

template <class T, std::size_t Rank, detail::DeviceTag Device = Host, class Owner = detail::NoOwner>
auto wrap(T* pointer, const detail::Extent (&shape)[Rank], const detail::Extent (&strides)[Rank], Device device = {},
          Owner owner = {}) {
  return sinter::wrap(pointer, detail::to_shape(shape), detail::to_shape(strides), device, std::move(owner));
}

}  // namespace sinter
