#pragma once

// What the entries of a file are loaded into.

#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "sinter/io/read_tensor.hpp"
#include "sinter/lower/eval.hpp"

namespace sinter::detail {

/// The destination of one entry. There is one for each tensor of a model, so it leaves the name and the shape to the
/// file's entry.
class StateTarget {
 public:
  StateTarget() = default;
  StateTarget(const StateTarget&) = delete;
  StateTarget& operator=(const StateTarget&) = delete;
  virtual ~StateTarget() = default;

  virtual Dtype dtype() const = 0;
  /// Gives `count` elements of the array as they would be loaded.
  virtual void decode_to(void* out, const std::string& subject, const StoredArray& array, std::size_t first,
                         std::size_t count) const = 0;
  /// Throws where `load` would refuse a value.
  virtual void check(const std::string& subject, const StoredArray& array) const = 0;
  virtual void load(const std::string& subject, const StoredArray& array) const = 0;
  /// The elements that `load` writes, given their shape, where another target may write them too.
  virtual std::optional<Operand> elements(Dims /*shape*/) const { return std::nullopt; }
};

template <class T>
class TargetOf : public StateTarget {
 public:
  Dtype dtype() const final { return dtype_of<T>; }

  void decode_to(void* out, const std::string& subject, const StoredArray& array, std::size_t first,
                 std::size_t count) const final {
    decode(subject, array, first, count, static_cast<T*>(out));
  }

  void check(const std::string& subject, const StoredArray& array) const override {
    if constexpr (!Real<T>) {
      if (array.dtype != dtype_of<T>)
        decode_in_pieces<T>(subject, array, 0, array.count(), [](std::size_t, const void*, std::size_t) {});
    }
  }
};

/// Cuts a tensor into slabs of at most one piece, and calls `f(slab, first)` for each. The elements of a slab are
/// consecutive in row-major order, from the `first` on.
template <class F>
void for_each_slab(const Operand& whole, const F& f, std::size_t first = 0) {
  if (static_cast<std::size_t>(whole.shape.count() * whole.element_size) <= decoded_piece_bytes) return f(whole, first);
  int axis = 0;
  while (whole.shape[axis] == 1) ++axis;
  const auto part = [&](Index begin, Index end) {
    FullShape shape = whole.shape;
    shape[axis] = end - begin;
    Operand slab;
    set_operand(slab, Source::memory, whole.element_size, whole.storage,
                whole.address() + begin * whole.strides[axis] * whole.element_size, shape.dims(), whole.strides.values);
    return slab;
  };
  const Operand front = part(0, whole.shape[axis] / 2);
  for_each_slab(front, f, first);
  for_each_slab(part(front.shape[axis], whole.shape[axis]), f, first + static_cast<std::size_t>(front.shape.count()));
}

/// A parameter or a buffer, which is written in place.
template <class T, class Device>
class TensorTarget final : public TargetOf<T> {
 public:
  TensorTarget(const Operand& tensor, Device device)
      : storage_(tensor.storage), data_(tensor.address()), device_(device) {
    if (!is_row_major(tensor.shape.dims(), tensor.strides.dims()))
      strides_ = std::make_unique<FullShape>(tensor.strides);
  }

  void load(const std::string& subject, const StoredArray& array) const override {
    const Operand tensor = operand(dims_of(array.shape));
    if (tensor.shape.count() == 0) return;
    if (strides_) {
      for_each_slab(tensor, [&](const Operand& slab, std::size_t first) {
        Evaluation<Device> evaluation(device_);
        const Operand dense = evaluation.temporary(slab.shape, sizeof(T));
        const auto count = static_cast<std::size_t>(slab.shape.count());
        decode_to_device<T>(subject, array, first, count, device_, *dense.storage, dense.address());
        evaluation.copy(slab, dense, "copy, to a strided buffer");
      });
    } else {
      decode_to_device<T>(subject, array, 0, array.count(), device_, *storage_, data_);
    }
    storage_->count_write();
  }

  std::optional<Operand> elements(Dims shape) const override { return operand(shape); }

 private:
  Operand operand(Dims shape) const {
    Operand tensor = dense_operand(storage_.get(), data_, full_shape(shape), sizeof(T));
    if (strides_) tensor.strides = *strides_;
    return tensor;
  }

  StorageRef storage_;
  char* data_;
  /// Null for a row-major tensor.
  std::unique_ptr<FullShape> strides_;
  Device device_;
};

template <class T, int Rank, class Device>
std::unique_ptr<StateTarget> target_for(const std::string& name, const Tensor<T, Rank, Device>& tensor) {
  const Operand operand = operand_of(tensor);
  check_target(text({"load_state, '", name, "'"}).c_str(), operand, Rank, {nullptr, 0});
  return std::make_unique<TensorTarget<T, Device>>(operand, tensor.device());
}

}  // namespace sinter::detail
