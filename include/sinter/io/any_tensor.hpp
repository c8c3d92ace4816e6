#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <string>
#include <vector>

#include "sinter/core/tensor.hpp"
#include "sinter/io/replacement_file.hpp"
#include "sinter/io/stored_array.hpp"

namespace sinter::detail {

template <std::size_t Size>
void write_strided(ReplacementFile& file, const char* first, Index count, Index stride) {
  // Elements are gathered this many at a time, so that the cost of a call to `write` is spread over many.
  constexpr Index batch = 512;
  char packed[batch * Size];
  for (Index done = 0; done < count; done += batch) {
    const Index now = std::min(batch, count - done);
    for (Index i = 0; i < now; ++i) std::memcpy(packed + i * Size, first + (done + i) * stride * Index{Size}, Size);
    file.write({packed, static_cast<std::size_t>(now) * Size});
  }
}

/// Writes host elements of `Size` bytes in row-major order, whatever their strides.
template <std::size_t Size>
void write_row_major(ReplacementFile& file, const char* first, Dims shape, Dims strides) {
  const Index count = element_count(shape);
  if (count == 0) return;
  if (is_row_major(shape, strides)) return file.write({first, static_cast<std::size_t>(count) * Size});
  if (shape.rank == 1) return write_strided<Size>(file, first, count, strides.values[0]);
  for (Index i = 0; i < shape.values[0]; ++i) {
    write_row_major<Size>(file, first + i * strides.values[0] * Index{Size}, {shape.values + 1, shape.rank - 1},
                          {strides.values + 1, strides.rank - 1});
  }
}

/// A handle to a tensor of any element type, rank and device, for saving.
class AnyTensor {
 public:
  template <class T, int Rank, class Device>
  explicit AnyTensor(const Tensor<T, Rank, Device>& tensor)
      : dtype_(dtype_of<T>),
        shape_(tensor.shape().begin(), tensor.shape().end()),
        held_(new OwnerStorage<Tensor<T, Rank, Device>>(tensor)),
        write_(&write_held<T, Rank, Device>) {
    if (!tensor.storage()) fail<ValueError>({"save: this tensor is not bound to any storage. Give it a value first"});
  }

  Dtype dtype() const { return dtype_; }
  const std::vector<Index>& shape() const { return shape_; }
  /// Sets the shape to save, which must have as many elements. It serves tensors whose rank is known only at run time.
  void save_as(const std::vector<Index>& shape) { shape_ = shape; }
  std::size_t bytes() const { return checked_bytes("save", dims_of(shape_), facts(dtype_).size); }
  /// Writes the elements, packed in row-major order. Waits for the device.
  void write_to(ReplacementFile& file) const { write_(*held_.get(), file); }

 private:
  template <class T, int Rank, class Device>
  static void write_held(const Storage& held, ReplacementFile& file) {
    const auto on_host = static_cast<const OwnerStorage<Tensor<T, Rank, Device>>&>(held).owner.to(Host{});
    write_row_major<sizeof(T)>(file, reinterpret_cast<const char*>(on_host.data()), on_host.shape().dims(),
                               on_host.strides().dims());
  }

  Dtype dtype_;
  std::vector<Index> shape_;
  StorageRef held_;
  void (*write_)(const Storage&, ReplacementFile&);
};

}  // namespace sinter::detail
