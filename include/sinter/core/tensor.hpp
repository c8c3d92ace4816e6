#pragma once

#include <concepts>
#include <type_traits>
#include <utility>
#include <vector>

#include "sinter/core/device.hpp"
#include "sinter/core/element.hpp"
#include "sinter/core/misspellings.hpp"
#include "sinter/core/rebind_guard.hpp"
#include "sinter/core/shape.hpp"

namespace sinter {

template <class T, int Rank, class Device = Host>
class Tensor;

namespace detail {

/// A tensor, an expression, or anything else that can stand in an expression.
template <class X>
concept TensorLike = std::remove_cvref_t<X>::is_tensor_like;

template <class X>
using ValueOf = typename std::remove_cvref_t<X>::value_type;
template <class X>
using DeviceOf = typename std::remove_cvref_t<X>::device_type;
template <class X>
inline constexpr int rank_of = std::remove_cvref_t<X>::rank;
/// The tensor that holds the value of X.
template <class X>
using TensorOf = Tensor<ValueOf<X>, rank_of<X>, DeviceOf<X>>;

template <class X>
inline constexpr bool is_tensor = false;
template <class T, int Rank, class Device>
inline constexpr bool is_tensor<Tensor<T, Rank, Device>> = true;

// The members of Tensor reach the layers below through these two, which lower/ defines.

/// Runs expressions into tensors.
template <class Device>
struct Evaluator;
/// Copies tensors between devices.
template <class Device>
struct Mover;

enum class Update { add, subtract, multiply, divide };

}  // namespace detail

/// A shared handle to a strided array on one device. `const` is shallow, and `=` rebinds; `assign` writes.
template <class T, int Rank, class Device>
class Tensor : public detail::misspelt::Operators {
  static_assert(detail::Element<T>,
                "sinter: a tensor holds float, double, float16, bfloat16, int32_t, int64_t, int8_t, uint8_t or bool; "
                "use one");
  static_assert(detail::DeviceTag<Device>, "sinter: the device of a tensor is Host or Cuda; use one of the two");

 public:
  using value_type = T;
  using device_type = Device;
  static constexpr int rank = Rank;
  static constexpr bool is_tensor_like = true;

  /// A handle to nothing, to be bound later.
  Tensor() = default;
  Tensor(const Tensor&) = default;
  /// Under capture it copies an outside handle, so that rebinding that one, as `std::swap` does, is still refused.
  Tensor(Tensor&& other) noexcept
      : storage_(std::move(other.storage_)),
        data_(other.data_),
        shape_(other.shape_),
        strides_(other.strides_),
        device_(other.device_) {
    if (other.guard_.restores_moved(other.storage_, storage_)) return;
    other.data_ = nullptr;
    other.shape_ = {};
  }
  ~Tensor() = default;

  /// Runs an expression.
  template <detail::TensorLike E>
  Tensor(const E& expression)  // NOLINT(google-explicit-constructor)
      : Tensor(detail::Evaluator<Device>::template convert<T, Rank>(expression)) {}

  /// For the library: `data` lies in `storage`. Users call `wrap`.
  Tensor(detail::StorageRef storage, T* data, const Shape<Rank>& shape, const Shape<Rank>& strides, Device device)
      : storage_(std::move(storage)), data_(data), shape_(shape), strides_(strides), device_(device) {}

  Tensor& operator=(Tensor other) & {
    guard_.check(storage_.get());
    storage_ = std::move(other.storage_);
    data_ = other.data_;
    shape_ = other.shape_;
    strides_ = other.strides_;
    device_ = other.device_;
    return *this;
  }
  template <class X>
  void operator=(X&& /*value*/) && {  // NOLINT(misc-unconventional-assign-operator)
    static_assert(detail::never<X>, "sinter: = on a temporary view would write nothing; use .assign(...)");
  }
  template <detail::Number X>
  void operator=(X /*value*/) & {  // NOLINT(misc-unconventional-assign-operator)
    static_assert(detail::never<X>, "sinter: = rebinds a tensor; to fill it with a number, use .assign(...)");
  }

  const Shape<Rank>& shape() const { return shape_; }
  /// In elements.
  const Shape<Rank>& strides() const { return strides_; }
  Index numel() const { return detail::element_count(shape_.dims()); }
  Device device() const { return device_; }
  /// The first element, in the device's memory. Writes through it are not counted.
  T* data() const {
    if (std::same_as<Device, Host> && detail::capture_on(Host{}) != 0) detail::fail_on_captured_elements();
    return data_;
  }
  /// For the library.
  T* address() const { return data_; }
  const detail::StorageRef& storage() const { return storage_; }

  /// A view with the last two axes swapped.
  Tensor t() const {
    static_assert(Rank >= 2, "sinter: t() swaps the last two axes, so it needs two; add one with unsqueeze");
    Tensor view = *this;
    if constexpr (Rank >= 2) {
      std::swap(view.shape_.values[Rank - 2], view.shape_.values[Rank - 1]);
      std::swap(view.strides_.values[Rank - 2], view.strides_.values[Rank - 1]);
    }
    return view;
  }

  /// One element, on Host. Negative indices count from the end. Writes through it are not counted, so no StaleError
  /// guards what has read the tensor before; `set` is counted.
  template <std::integral... I>
  T& operator()(I... indices) const {
    static_assert(std::same_as<Device, Host>, "sinter: x(i, j) reads host memory; copy first with .to(Host{})");
    static_assert(sizeof...(I) == Rank, "sinter: x(i, j) takes one index for each axis; for a row, use select");
    if (Rank == 0 && data_ == nullptr) detail::fail<ValueError>({"x(): this tensor is not bound to any storage"});
    const Index given[] = {detail::to_index(indices)..., 0};
    Index offset = 0;
    for (int axis = 0; axis < Rank; ++axis) {
      offset += detail::checked_index("x(i, ...)", given[axis], shape_.values[axis]) * strides_.values[axis];
    }
    return data()[offset];
  }

  /// Writes one element, on either device: `x.set({i, j}, 2)`.
  template <std::size_t Count, detail::Number N>
  const Tensor& set(const detail::Extent (&indices)[Count], N value) const {
    static_assert(Count == Rank, "sinter: set takes one index for each axis; for a row, use select and assign");
    Index offset = 0;
    for (int axis = 0; axis < Rank; ++axis) {
      offset += detail::checked_index("set", indices[axis].value, shape_.values[axis]) * strides_.values[axis];
    }
    Tensor<T, 0, Device>(storage_, data_ + offset, {}, {}, device_).assign(value);
    return *this;
  }

  /// A copy on another device, or this tensor where it is there already.
  template <detail::DeviceTag Other>
  Tensor<T, Rank, Other> to(Other device) const {
    return detail::Mover<Device>::move_to(*this, device);
  }
  /// The elements in row-major order. Waits for the device.
  std::vector<T> to_vector() const { return detail::Mover<Device>::to_vector(*this); }
  /// The only element. Waits for the device.
  T item() const { return detail::Mover<Device>::item(*this); }

  void backward() const {
    static_assert(
        detail::never<T>,
        "sinter: backward() needs a Variable; start from parameter(w) or track(x), and write `Variable loss = ...;`");
  }

  /// Writes an expression or a number in place, broadcasting it. The whole right side is read first.
  template <class X>
  const Tensor& assign(X&& value) const {
    detail::Evaluator<Device>::assign(*this, std::forward<X>(value));
    return *this;
  }
  template <class X>
  const Tensor& operator+=(X&& value) const {
    return update<detail::Update::add>(std::forward<X>(value));
  }
  template <class X>
  const Tensor& operator-=(X&& value) const {
    return update<detail::Update::subtract>(std::forward<X>(value));
  }
  template <class X>
  const Tensor& operator*=(X&& value) const {
    return update<detail::Update::multiply>(std::forward<X>(value));
  }
  template <class X>
  const Tensor& operator/=(X&& value) const {
    return update<detail::Update::divide>(std::forward<X>(value));
  }

 private:
  template <detail::Update How, class X>
  const Tensor& update(X&& value) const {
    detail::Evaluator<Device>::template update<How>(*this, std::forward<X>(value));
    return *this;
  }

  detail::StorageRef storage_;
  T* data_ = nullptr;
  Shape<Rank> shape_;
  Shape<Rank> strides_;
  Device device_;
  detail::RebindGuard<Device> guard_;
};

template <detail::TensorLike E>
Tensor(const E&) -> Tensor<typename E::value_type, E::rank, typename E::device_type>;

namespace detail {

/// A new row-major tensor whose elements are not yet written.
template <class T, int Rank, class Device>
[[gnu::noinline]] Tensor<T, Rank, Device> allocate(const char* operation, const Shape<Rank>& shape, Device device) {
  StorageRef storage = Runtime<Device>::allocate(device, checked_bytes(operation, shape.dims(), sizeof(T)));
  T* data = static_cast<T*>(storage->data);
  return {std::move(storage), data, shape, row_major_strides(shape), device};
}

/// A row-major tensor with all its elements along one axis, so that work on it is compiled once for all ranks.
template <class T, int Rank, class Device>
Tensor<T, 1, Device> flattened(const Tensor<T, Rank, Device>& x) {
  return {x.storage(), x.address(), {{x.numel()}}, {{1}}, x.device()};
}

}  // namespace detail
}  // namespace sinter
