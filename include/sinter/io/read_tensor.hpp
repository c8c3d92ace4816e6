#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <memory>
#include <string>

#include "sinter/core/tensor.hpp"
#include "sinter/io/decode.hpp"

namespace sinter::detail {

/// Elements are decoded this many bytes at a time, which is little memory and still makes long copies.
inline constexpr std::size_t decoded_piece_bytes = std::size_t{256} << 10;

/// Calls `write(offset, from, bytes)` until it has had `count` elements as T, from the `first` on. They go through host
/// memory piece by piece, so that a large tensor is never held twice.
template <class T, class Write>
void decode_in_pieces(const std::string& subject, const StoredArray& array, std::size_t first, std::size_t count,
                      Write write) {
  const std::size_t piece = std::min(count, decoded_piece_bytes / sizeof(T));
  // The pool would keep a block for every size of piece.
  const std::unique_ptr<T[]> decoded(new T[piece]);
  for (std::size_t done = 0; done < count; done += piece) {
    const std::size_t now = std::min(piece, count - done);
    decode(subject, array, first + done, now, decoded.get());
    write(done * sizeof(T), decoded.get(), now * sizeof(T));
  }
}

/// Writes `count` elements, from the `first` on, to consecutive memory of a device.
template <class T, class Device>
void decode_to_device(const std::string& subject, const StoredArray& array, std::size_t first, std::size_t count,
                      Device device, Storage& target, void* to) {
  if constexpr (std::same_as<Device, Host>) {
    decode(subject, array, first, count, static_cast<T*>(to));
  } else {
    decode_in_pieces<T>(subject, array, first, count, [&](std::size_t at, const void* from, std::size_t bytes) {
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
  decode_to_device<T>(subject, array, 0, array.count(), device, *tensor.storage().get(), tensor.data());
  array.bytes.file->check_unchanged();
  if (!array.column_major) return tensor;
  return {tensor.storage(), tensor.data(), shape, reversed(row_major_strides(reversed(shape))), device};
}

}  // namespace sinter::detail
