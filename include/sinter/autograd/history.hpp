#pragma once

#include <cstdint>
#include <memory>

#include "sinter/autograd/tape.hpp"

// What the tape knows of one value. The backward pass sees every tensor with all eight axes, so that a derivative is
// compiled once for all ranks.

namespace sinter::detail {

using WideShape = Shape<max_rank>;
template <class T, class Device>
using Wide = Tensor<T, max_rank, Device>;

/// Adds leading axes.
inline WideShape widened(Dims values, Index filler = 1) {
  WideShape wide;
  const int added = max_rank - values.rank;
  for (int axis = 0; axis < max_rank; ++axis) wide.values[axis] = axis < added ? filler : values.values[axis - added];
  return wide;
}

template <class T, int Rank, class Device>
[[gnu::noinline]] Wide<T, Device> widened(const Tensor<T, Rank, Device>& x) {
  return {x.storage(), x.data(), widened(x.shape().dims()), widened(x.strides().dims(), 0), x.device()};
}

/// Drops leading axes of size 1.
template <int Rank, class T, class Device>
Tensor<T, Rank, Device> with_rank(const Wide<T, Device>& x) {
  Shape<Rank> shape;
  Shape<Rank> strides;
  for (int axis = 0; axis < Rank; ++axis) {
    shape.values[axis] = x.shape().values[max_rank - Rank + axis];
    strides.values[axis] = x.strides().values[max_rank - Rank + axis];
  }
  return {x.storage(), x.data(), shape, strides, x.device()};
}

/// `factor * tensor`, so that scaling, viewing and broadcasting a gradient cost no kernel.
template <class T, class Device>
struct Gradient {
  Wide<T, Device> tensor;
  double factor = 1;
  /// Every element is `factor`. The tensor gives the shape, and an address that a kernel may read and ignore.
  bool is_uniform = false;

  bool exists() const { return static_cast<bool>(tensor.storage()); }
  const WideShape& shape() const { return tensor.shape(); }
  /// The same factor on other elements.
  Gradient with(Wide<T, Device> other) const { return {std::move(other), factor, is_uniform}; }
};

/// How a view's elements lie in its source.
struct Viewing {
  AxisMap map;
  Cover cover = Cover::all_once;
  bool is_reshape = false;
  /// A view's users write straight into its source's gradient. This many views lead to the value that keeps it, or 0
  /// where that is this one.
  int depth = 0;
  /// Of this view of that gradient.
  WideShape strides;
};

template <class T, class Device>
struct History : Entry {
  History(Dims extents, Device place) : shape(widened(extents)), device(place) {}

  WideShape shape;
  Device device;
  /// What the users of a computed value have passed to it so far.
  Gradient<T, Device> gradient;
  /// Of a view: its source, among the inputs.
  History* source = nullptr;
  Viewing viewing;
  bool is_parameter = false;
};

template <class T, class Device>
using HistoryRef = std::shared_ptr<History<T, Device>>;

/// The start of a tape: a row-major value, with a gradient that outlasts backward passes.
template <class T, class Device>
class Trainable : public History<T, Device> {
 public:
  explicit Trainable(const Wide<T, Device>& value)
      : History<T, Device>(value.shape().dims(), value.device()), value_(value) {
    this->is_parameter = true;
  }

  /// All elements along one axis.
  Tensor<T, 1, Device> flat_value() const { return flattened(value_); }
  /// The same for the gradient's buffer, which is allocated at first use and never moves. Its elements mean nothing
  /// unless has_gradient().
  Tensor<T, 1, Device> flat_gradient() { return flattened(buffer()); }

  bool has_gradient() const {
    return has_gradient_ || (is_filled_by_replays_ && buffer_.storage()->write_count() != writes_when_cleared_);
  }

  /// The next contribution overwrites the buffer, so this launches nothing, unless a graph only ever adds to it.
  void clear_gradient() {
    has_gradient_ = false;
    if (current_capture != 0 && current_capture == filled_in_capture_) is_filled_by_replays_ = false;
    if (is_added_to_by_replays_) {
      zero_buffer();
    } else if (buffer_.storage()) {
      writes_when_cleared_ = buffer_.storage()->write_count();
    }
  }

  /// Says that the caller writes the buffer now. Returns whether it held a gradient until now.
  bool mark_gradient() {
    const bool held = has_gradient();
    if (current_capture != 0) {
      is_added_to_by_replays_ |= held && filled_in_capture_ != current_capture;
      is_filled_by_replays_ = true;
      filled_in_capture_ = current_capture;
    }
    buffer().storage()->count_write();
    has_gradient_ = true;
    return held;
  }

  const Wide<T, Device>& buffer() {
    if (!buffer_.storage()) buffer_ = allocate<T>("grad", this->shape, this->device);
    return buffer_;
  }

  /// The buffer, with zeros in it where it holds no gradient.
  const Wide<T, Device>& gradient_or_zeros() {
    if (!has_gradient()) zero_buffer();
    return buffer_;
  }

 private:
  static Tensor<T, 1, Device> flattened(const Wide<T, Device>& x) {
    return {x.storage(), x.data(), {{x.numel()}}, {{1}}, x.device()};
  }

  void zero_buffer() {
    buffer().assign(0);
    writes_when_cleared_ = buffer_.storage()->write_count();
  }

  Wide<T, Device> value_;
  Wide<T, Device> buffer_;
  bool has_gradient_ = false;
  // A replay repeats the kernels of a backward pass but none of this bookkeeping, so it shows only as a write.
  bool is_filled_by_replays_ = false;
  bool is_added_to_by_replays_ = false;
  std::uint32_t filled_in_capture_ = 0;
  std::uint64_t writes_when_cleared_ = 0;
};

/// Equal for two handles on one parameter.
template <class T, class Device>
using TrainableRef = std::shared_ptr<Trainable<T, Device>>;

}  // namespace sinter::detail
