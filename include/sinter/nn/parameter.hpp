#pragma once

#include "sinter/autograd/variable.hpp"

namespace sinter {
namespace detail {

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_as_unbound_parameter() {
  fail<ValueError>({"this parameter has no value; construct it from a tensor"});
}

}  // namespace detail

namespace nn {

/// A module's weight. It enters an expression through `like`, so that inference records nothing. Copies share it.
template <class T, int Rank, class Device = Host>
class Parameter {
 public:
  using value_type = T;
  using device_type = Device;
  static constexpr int rank = Rank;
  /// For the library. Operations accept it, so that they can say what to write instead.
  static constexpr bool is_tensor_like = true;

  /// A handle to nothing, to be bound later.
  Parameter() = default;

  template <detail::TensorLike X>
  [[gnu::noinline]] Parameter(const X& initial)  // NOLINT(google-explicit-constructor)
      : variable_(sinter::parameter(Tensor<T, Rank, Device>(initial))) {}

  Tensor<T, Rank, Device> value() const { return variable_.value(); }
  Tensor<T, Rank, Device> grad() const { return bound().grad(); }
  const Shape<Rank>& shape() const { return variable_.shape(); }
  Index numel() const { return variable_.numel(); }
  Device device() const { return variable_.device(); }

  /// A Variable if x is tracked, which wants a gradient unless this is frozen. Otherwise the plain tensor.
  template <detail::TensorLike X>
  auto like(const X& /*x*/) const {
    if constexpr (detail::Tracked<X>) {
      return recorded();
    } else {
      return bound().value();
    }
  }

  /// For the library.
  const Variable<T, Rank, Device>& variable() const { return variable_; }

 private:
  [[gnu::noinline]] Variable<T, Rank, Device> recorded() const {
    auto* trainable = static_cast<detail::Trainable<T, Device>*>(bound().history().get());
    return {variable_.tensor(), trainable->is_frozen() ? nullptr : trainable};
  }

  const Variable<T, Rank, Device>& bound() const {
    if (!variable_.history()) detail::fail_as_unbound_parameter();
    return variable_;
  }

  Variable<T, Rank, Device> variable_;
};

template <detail::TensorLike X>
Parameter(const X&) -> Parameter<typename X::value_type, X::rank, typename X::device_type>;

}  // namespace nn

namespace detail {

template <class T, int Rank, class Device>
struct NodeFor<nn::Parameter<T, Rank, Device>> {
  static_assert(
      never<T>,
      "sinter: a Parameter enters an expression as weight.like(x), which is tracked if x is, or as weight.value()");
  using type = Leaf<T, Rank, Device>;
};

template <class X>
inline constexpr bool is_parameter = false;
template <class T, int Rank, class Device>
inline constexpr bool is_parameter<nn::Parameter<T, Rank, Device>> = true;

template <class T, int Rank, class Device>
TrainableRef<T, Device> trainable_of(const nn::Parameter<T, Rank, Device>& x, const char* operation = "optimizer") {
  return trainable_of(x.variable(), operation);
}

}  // namespace detail
}  // namespace sinter
