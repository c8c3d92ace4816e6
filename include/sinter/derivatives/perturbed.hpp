#pragma once

#include <utility>
#include <vector>

#include "sinter/derivatives/components.hpp"

// The Variables that `jvp` and `grad` call a function with, and all that it computes from them. Their type lists the
// directions along which they move, so only programs that use them compile the rules of tangents, and a function that
// uses a value of the `jvp` around it cannot confuse the two directions.

namespace sinter {
namespace detail {

/// The direction of one call. Its function and the directions around it tell it from any other that it can meet.
template <bool IsOfGrad, bool IsTracked, class Function, class Around>
struct Direction {
  static constexpr bool is_of_grad = IsOfGrad;
  /// Whether the call's results may be differentiated in turn.
  static constexpr bool is_tracked = IsTracked;
};

/// Such a Variable in an expression.
template <class T, int Rank, class Device, class... Directions>
struct PerturbedLeaf : Leaf<T, Rank, Device> {
  using node_type = PerturbedLeaf;
  using Place = Along<Device, Directions...>;
  static constexpr int reference_count = 2;
  static constexpr bool tracked = true;
  static constexpr bool has_tangents = true;

  PerturbedLeaf(const Variable<T, Rank, Place>& x)  // NOLINT(google-explicit-constructor)
      : Leaf<T, Rank, Device>(x.tensor()), history(x.history().get()) {}

  Jet<Device>* history;
};

/// A list of directions, with those of some others that it lacks at its end.
template <class List, class... Others>
struct Joined {
  using type = List;
};
template <class List, class Other, class... Rest>
struct Joined<List, Other, Rest...> : Joined<List, Rest...> {};
template <class Device, class... Ds, class First, class... More, class... Rest>
struct Joined<Along<Device, Ds...>, Along<Device, First, More...>, Rest...>
    : Joined<std::conditional_t<(std::same_as<Ds, First> || ...), Along<Device, Ds...>, Along<Device, Ds..., First>>,
             Along<Device, More...>, Rest...> {};

/// The directions in a node, or void.
template <class N, bool = N::has_tangents>
struct DirectionsIn {
  using type = void;
};
template <class T, int Rank, class Device, class... Directions>
struct DirectionsIn<PerturbedLeaf<T, Rank, Device, Directions...>, true> {
  using type = Along<Device, Directions...>;
};
template <class Op, class T, int Rank, class Device, class... Children>
struct DirectionsIn<Node<Op, T, Rank, Device, Children...>, true>
    : Joined<Along<Device>, typename DirectionsIn<Children>::type...> {};

template <class Device, class... Nodes>
struct PlaceFor<true, Device, Nodes...> : Joined<Along<Device>, typename DirectionsIn<Nodes>::type...> {};

}  // namespace detail

/// Inside the function of a `jvp` or a `grad`: a Variable with its tangents. Users write `Variable` or `auto` for it.
template <class T, int Rank, class Device, class... Directions>
class Variable<T, Rank, detail::Along<Device, Directions...>> : public detail::misspelt::WritesToVariable {
  using Place = detail::Along<Device, Directions...>;

 public:
  using value_type = T;
  using device_type = Device;
  static constexpr int rank = Rank;
  static constexpr bool is_tensor_like = true;

  /// For the library.
  using node_type = detail::PerturbedLeaf<T, Rank, Device, Directions...>;

  Variable() = default;

  /// Runs an expression. Its tangents are 0 along the directions that it lacks.
  template <detail::TensorLike E>
  Variable(const E& expression) : Variable(converted(expression)) {}  // NOLINT(google-explicit-constructor)

  /// For the library.
  Variable(detail::Components<Device> components, Device device)
      : value_(detail::leaf_of<T, Rank>(components[0].elements, device).tensor()),
        jet_(new detail::Jet<Device>(std::move(components))) {}

  /// Without its tangents and its history.
  Tensor<T, Rank, Device> value() const { return value_; }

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
  auto t() const { return sinter::transpose<-2, -1>(*this); }

  template <detail::DeviceTag Other>
  void to(Other /*other*/) const {
    static_assert(detail::never<Other>,
                  "sinter: jvp and grad cannot pass .to(device); move x before the call, and its results after it");
  }
  template <class... Gradient>
  void backward(const Gradient&... /*gradient*/) const {
    static_assert(detail::never<Gradient...>,
                  "sinter: there is no backward() inside the function of a jvp or a grad; call grad there, or call "
                  "backward() on a loss of their results");
  }

  /// For the library.
  const detail::Ref<detail::Jet<Device>>& history() const { return jet_; }
  /// For the library.
  const Tensor<T, Rank, Device>& tensor() const { return value_; }

 private:
  template <class E>
  static Variable converted(const E& expression) {
    detail::require_type<T, Rank, Device, E>();
    static_assert(std::same_as<typename detail::Joined<Place, detail::PlaceOf<E>>::type, Place>,
                  "sinter: this value moves along the direction of another jvp or grad too, which this Variable would "
                  "lose; declare a new one, with `Variable h = ...`");
    return detail::Recorder<Place>::evaluate(detail::as_node(expression));
  }

  Tensor<T, Rank, Device> value_;
  detail::Ref<detail::Jet<Device>> jet_;
};

}  // namespace sinter
