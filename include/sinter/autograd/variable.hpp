#pragma once

#include <utility>
#include <vector>

#include "sinter/autograd/trainable.hpp"
#include "sinter/lower/eval.hpp"

namespace sinter {

template <class T, int Rank, class Device = Host>
class Variable;

namespace detail {

/// A Variable in an expression. Its history is null where it wants no gradient.
template <class T, int Rank, class Device>
struct TrackedLeaf : Leaf<T, Rank, Device> {
  using node_type = TrackedLeaf;
  static constexpr int reference_count = 2;
  static constexpr bool tracked = true;

  [[gnu::noinline]] TrackedLeaf(const Variable<T, Rank, Device>& x)  // NOLINT(google-explicit-constructor)
      : Leaf<T, Rank, Device>(x.tensor()), history(x.history().get()) {}
  TrackedLeaf(const Leaf<T, Rank, Device>& value, History<Device>* its_history)
      : Leaf<T, Rank, Device>(value), history(its_history) {}

  History<Device>* history;
};

template <class T, int Rank, class Device>
inline constexpr bool is_variable<Variable<T, Rank, Device>> = true;

template <class X>
using VariableOf = Variable<ValueOf<X>, rank_of<X>, PlaceOf<X>>;

/// The same value, without histories.
template <class N>
auto untracked(const N& node) {
  if constexpr (!N::tracked) {
    return node;
  } else if constexpr (N::kind == Kind::leaf) {
    return static_cast<const LeafOf<N>&>(node);
  } else {
    return [&]<int... I>(Ints<I...>) {
      return with_children(node, untracked(at<I>(node.children))...);
    }(CountTo<N::arity>{});
  }
}

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_as_no_parameter(const char* operation, bool is_computed) {
  fail<ValueError>({operation, ": only a parameter keeps a gradient, and this Variable ",
                    is_computed ? "was computed from others" : "wants none", ". Make it with parameter(tensor)"});
}

/// What the gradient of this Variable is kept in. Throws unless `parameter` made it.
template <class T, int Rank, class Device>
TrainableRef<T, Device> trainable_of(const Variable<T, Rank, Device>& x, const char* operation = "optimizer") {
  History<Device>* history = x.history().get();
  if (history == nullptr || !history->is_parameter) fail_as_no_parameter(operation, history != nullptr);
  return TrainableRef<T, Device>(static_cast<Trainable<T, Device>*>(history));
}

namespace misspelt {

struct WritesToVariable : Operators {
  template <class X>
  void assign(const X& /*value*/) const {
    static_assert(never<X>,
                  "sinter: a Variable is not written in place; write v = v + x, or write to v.value() unrecorded");
  }
  template <class X>
  void operator+=(const X& x) const {
    assign(x);
  }
  template <class X>
  void operator-=(const X& x) const {
    assign(x);
  }
  template <class X>
  void operator*=(const X& x) const {
    assign(x);
  }
  template <class X>
  void operator/=(const X& x) const {
    assign(x);
  }
};

}  // namespace misspelt
}  // namespace detail

/// A tensor with a history. Like a tensor it is a shared handle, and `=` rebinds.
template <class T, int Rank, class Device>
class Variable : public detail::misspelt::WritesToVariable {
 public:
  using value_type = T;
  using device_type = Device;
  static constexpr int rank = Rank;
  static constexpr bool is_tensor_like = true;

  /// For the library.
  using node_type = detail::TrackedLeaf<T, Rank, Device>;

  /// A handle to nothing, to be bound later.
  Variable() = default;
  // Models are full of Variables, and inlining these into each would cost compile time for no speed.
  [[gnu::noinline]] Variable(const Variable&) = default;
  [[gnu::noinline]] Variable(Variable&&) noexcept = default;
  [[gnu::noinline]] Variable& operator=(const Variable&) = default;
  [[gnu::noinline]] Variable& operator=(Variable&&) = default;  // NOLINT(performance-noexcept-move-constructor)
  [[gnu::noinline]] ~Variable() = default;

  /// Runs an expression that holds a Variable, and records it.
  template <detail::TensorLike E>
  Variable(const E& expression) : Variable(converted(expression)) {}  // NOLINT(google-explicit-constructor)

  /// For the library. Users call `parameter` or `track`.
  [[gnu::noinline]] Variable(Tensor<T, Rank, Device> value, detail::History<Device>* history)
      : value_(std::move(value)), history_(history) {}

  /// Shares its elements with this Variable. Writes to it are not recorded.
  Tensor<T, Rank, Device> value() const { return value_; }

  /// Of a parameter: the sum of its gradients since the last zero_grad, in a buffer that later passes write again.
  Tensor<T, Rank, Device> grad() const {
    const Tensor<T, 1, Device>& flat = detail::trainable_of(*this, "grad")->gradient_or_zeros();
    return {flat.storage(), flat.address(), shape(), detail::row_major_strides(shape()), device()};
  }

  /// Adds the gradient of this one number to every parameter that it was computed from, and frees the history.
  void backward() const {
    static_assert(detail::Real<T>, "sinter: backward() needs a floating-point loss; integers have no gradient");
    detail::Recorder<Device>::backward(*this);
  }

  /// The same for `sum(*this * gradient)`, where the gradient has this shape.
  template <detail::TensorLike G>
  void backward(const G& gradient) const {
    static_assert(detail::Real<T>, "sinter: backward() needs a floating-point loss; integers have no gradient");
    detail::Recorder<Device>::backward(*this, Tensor<T, Rank, Device>(gradient));
  }

  const Shape<Rank>& shape() const { return value_.shape(); }
  const Shape<Rank>& strides() const { return value_.strides(); }
  Index numel() const { return value_.numel(); }
  Device device() const { return value_.device(); }
  const T* data() const { return value_.data(); }
  template <std::integral... I>
  T operator()(I... indices) const {
    return value_(indices...);
  }
  std::vector<T> to_vector() const { return value_.to_vector(); }
  T item() const { return value_.item(); }

  auto t() const {
    static_assert(Rank >= 2, "sinter: t() swaps the last two axes, so it needs two; add one with unsqueeze");
    return sinter::transpose<-2, -1>(*this);
  }

  /// The gradient travels back the same way.
  template <detail::DeviceTag Other>
  Variable<T, Rank, Other> to(Other other) const {
    return detail::Recorder<Device>::move_to(*this, other);
  }

  /// For the library.
  const detail::Ref<detail::History<Device>>& history() const { return history_; }
  /// For the library.
  const Tensor<T, Rank, Device>& tensor() const { return value_; }

 private:
  template <class E>
  static Variable converted(const E& expression) {
    static_assert(detail::Tracked<E>,
                  "sinter: this holds no Variable, so it has no history; start from parameter(tensor) or "
                  "track(tensor), as in model(track(x)) or h = track(detach(h))");
    static_assert(!detail::Perturbed<E>,
                  "sinter: inside the function of a jvp or a grad, a Variable of a named type would lose its tangent; "
                  "write `Variable h = ...` without template arguments, start a loop from a value that depends on x, "
                  "and take arguments as `const auto&`");
    detail::require_type<T, Rank, Device, E>();
    if constexpr (detail::Tracked<E> && std::same_as<detail::VariableOf<E>, Variable>) {
      return detail::Recorder<Device>::evaluate(detail::as_node(expression));
    } else {
      return {};
    }
  }

  Tensor<T, Rank, Device> value_;
  detail::Ref<detail::History<Device>> history_;
};

template <detail::TensorLike E>
Variable(const E&) -> Variable<typename E::value_type, E::rank, detail::PlaceOf<E>>;

namespace detail {

template <class T, int Rank, class Device>
[[gnu::noinline]] Variable<T, Rank, Device> parameter_from(const Tensor<T, Rank, Device>& x) {
  // A packed copy needs no map, which each program that makes a parameter would otherwise compile.
  const typename Mover<Device>::Packed packed(x);
  const Tensor<T, Rank, Device> value =
      packed.storage() == x.storage().get()
          ? x
          : Tensor<T, Rank, Device>(StorageRef(packed.storage()), static_cast<T*>(packed.storage()->data), x.shape(),
                                    row_major_strides(x.shape()), x.device());
  return {value, Ref(new_trainable(flattened(value), x.shape().dims())).get()};
}

}  // namespace detail

/// A Variable that wants no gradient. What is computed from it is recorded.
template <detail::TensorLike X>
detail::VariableOf<X> track(const X& x) {
  if constexpr (detail::Tracked<X>) {
    return x;
  } else {
    return {sinter::eval(x), nullptr};
  }
}

/// A Variable that wants a gradient. It shares the elements of a row-major tensor, and copies any other.
template <detail::TensorLike X>
detail::VariableOf<X> parameter(const X& x) {
  static_assert(detail::Real<detail::ValueOf<X>>,
                "sinter: only floating-point elements have a gradient; use track(x), or convert with cast<float>(x)");
  return detail::parameter_from(detail::TensorOf<X>(x));
}

/// The same value with no history: a tensor for a Variable, and an expression for an expression.
template <detail::TensorLike X>
auto detach(const X& x) {
  if constexpr (detail::is_variable<X>) {
    return x.value();
  } else if constexpr (detail::is_tensor<X>) {
    return x;
  } else {
    using Plain = decltype(detail::untracked(detail::as_node(x)));
    return detail::Expression<Plain>(detail::untracked(detail::as_node(x)));
  }
}

/// `value`, tracked if x is.
template <detail::TensorLike X, detail::TensorLike V>
auto track_like(const X& /*x*/, const V& value) {
  if constexpr (detail::Tracked<X>) {
    return sinter::track(value);
  } else {
    return sinter::eval(sinter::detach(value));
  }
}

}  // namespace sinter
