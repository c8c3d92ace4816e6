#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <string>
#include <vector>

#include "sinter/core/tensor.hpp"
#include "sinter/io/replacement_file.hpp"
#include "sinter/io/stored_array.hpp"
#include "sinter/lower/evaluation.hpp"

namespace sinter::detail {

/// Writes host elements in row-major order, whatever their strides. They are put in order in pieces that stay in the
/// cache, but have enough rows to use whole cache lines of a transposed matrix.
template <class Device>
void write_row_major(ReplacementFile& file, Storage& storage, char* first, Dims shape, Dims strides, int size) {
  constexpr Index cached_bytes = 256 << 10;
  constexpr Index most_bytes = 16 << 20;
  constexpr Index line_bytes = 64;
  const Index count = element_count(shape);
  if (count == 0) return;
  if (is_row_major(shape, strides)) return file.write({first, static_cast<std::size_t>(count * size)});
  const Index row_bytes = count / shape.values[0] * size;
  const Index rows =
      std::max({cached_bytes / row_bytes, std::min(line_bytes / size, most_bytes / row_bytes), Index{1}});
  for (Index row = 0; row < shape.values[0]; row += rows) {
    char* const start = first + row * strides.values[0] * size;
    if (row_bytes > most_bytes) {
      write_row_major<Device>(file, storage, start, {shape.values + 1, shape.rank - 1},
                              {strides.values + 1, strides.rank - 1}, size);
      continue;
    }
    FullShape piece = full_shape(shape);
    piece[max_rank - shape.rank] = std::min(rows, shape.values[0] - row);
    const StorageRef packed = copy_compactly(Device{}, storage, start, piece.dims(shape.rank), strides, size);
    file.write({static_cast<const char*>(packed->data), static_cast<std::size_t>(piece.count() * size)});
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
    write_row_major<DeviceOf<decltype(on_host)>>(file, *on_host.storage(), reinterpret_cast<char*>(on_host.data()),
                                                 on_host.shape().dims(), on_host.strides().dims(), sizeof(T));
  }

  Dtype dtype_;
  std::vector<Index> shape_;
  StorageRef held_;
  void (*write_)(const Storage&, ReplacementFile&);
};

}  // namespace sinter::detail
