#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <string>

#include "sinter/core/tensor.hpp"
#include "sinter/io/decode.hpp"

namespace sinter::detail {

/// Elements are decoded this many bytes at a time, which is little memory and still makes long copies.
inline constexpr std::size_t decoded_piece_bytes = std::size_t{4} << 20;

/// Calls `write(offset, from, bytes)` until it has had all the elements as T. What needs decoding goes through host
/// memory piece by piece, so that a large tensor is never held twice.
template <class T, class Write>
void decode_in_pieces(const std::string& subject, const StoredArray& array, Write write) {
  const auto total = static_cast<std::size_t>(element_count(dims_of(array.shape)));
  if (has_bits_of<T>(array) && !array.big_endian) return write(0, array.bytes.data(), total * sizeof(T));
  const std::size_t piece = std::min(total, decoded_piece_bytes / sizeof(T));
  const auto decoded = allocate<T>("load", Shape<1>{{static_cast<Index>(piece)}}, Host{});
  for (std::size_t first = 0; first < total; first += piece) {
    const std::size_t count = std::min(piece, total - first);
    decode(subject, array, first, count, decoded.data());
    write(first * sizeof(T), decoded.data(), count * sizeof(T));
  }
}

template <class T, class Device>
void decode_to_device(const std::string& subject, const StoredArray& array, Device device, Storage& target, void* to) {
  if constexpr (std::same_as<Device, Host>) {
    decode(subject, array, 0, static_cast<std::size_t>(element_count(dims_of(array.shape))), static_cast<T*>(to));
  } else {
    decode_in_pieces<T>(subject, array, [&](std::size_t at, const void* from, std::size_t bytes) {
      // Given no source storage to keep alive, `upload` has finished reading `from` when it returns.
      Runtime<Device>::upload(device, target, static_cast<char*>(to) + at, nullptr, from, bytes);
    });
  }
}

template <int Rank>
Shape<Rank> reversed(Shape<Rank> shape) {
  std::reverse(shape.values, shape.values + Rank);
  return shape;
}

/// Reads an array into a tensor with its own memory, which no later change to the file can affect.
template <class T, int Rank, class Device>
Tensor<T, Rank, Device> read_tensor(const std::string& subject, const StoredArray& array, Device device,
                                    ReadOptions options) {
  check_readable_as(subject, array, dtype_of<T>, Rank, options);
  Shape<Rank> shape;
  std::copy_n(array.shape.begin(), Rank, shape.values);
  auto tensor = allocate<T>("load", shape, device);
  decode_to_device<T>(subject, array, device, *tensor.storage().get(), tensor.data());
  if (!array.column_major) return tensor;
  return {tensor.storage(), tensor.data(), shape, reversed(row_major_strides(reversed(shape))), device};
}

}  // namespace sinter::detail
