#pragma once

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include "sinter/derivatives/recorder.hpp"
#include "sinter/derivatives/transposition.hpp"

namespace sinter {
namespace detail {

/// A list of directions without one of them.
template <class D, class List>
struct Without;
template <class D, class Device, class... Ds>
struct Without<D, Along<Device, Ds...>>
    : Joined<Along<Device>, std::conditional_t<std::same_as<Ds, D>, void, Along<Device, Ds>>...> {};

/// One call of `jvp` or `grad`, whose direction is D.
template <class Device, class D>
struct Perturbation {
  /// The directions of some values, other than D.
  template <class... Xs>
  using Around = typename Without<D, typename Joined<Along<Device>, PlaceOf<Xs>...>::type>::type;
  /// D is last, so its tangents are the second half of the components.
  template <class Outer>
  using With = typename Joined<Outer, Along<Device, D>>::type;

  template <class Outer, class X>
  static Components<Device> components(const X& x) {
    if constexpr (std::same_as<Outer, Along<Device>>) {
      return {Component<Device>(sinter::track(x))};
    } else {
      return Variable<ValueOf<X>, X::rank, Outer>(x).history()->components;
    }
  }

  template <class Outer, class X>
  static auto argument(const X& x, const Components<Device>& tangents) {
    Components<Device> all = components<Outer>(x);
    all.insert(all.end(), tangents.begin(), tangents.end());
    return Variable<ValueOf<X>, X::rank, With<Outer>>(std::move(all), x.device());
  }

  /// What the caller gets. It is row-major, and a plain tensor unless it may be differentiated.
  template <class Outer, class T, int Rank>
  static auto result(Components<Device> parts, Device device) {
    if constexpr (!std::same_as<Outer, Along<Device>>) {
      return Variable<T, Rank, Outer>(std::move(parts), device);
    } else {
      Variable<T, Rank, Device> value = parts[0].template variable<T, Rank>(device);
      if (!is_row_major(value.shape().dims(), value.strides().dims())) value = sinter::clone(value);
      Tensor<T, Rank, Device> packed(value.tensor().storage(), value.tensor().address(), value.shape(),
                                     row_major_strides(value.shape()), device);
      if constexpr (D::is_tracked) {
        return Variable<T, Rank, Device>(packed, value.history().get());
      } else {
        return packed;
      }
    }
  }

  template <TensorLike Y>
  auto value_and_tangent(const Y& y) const {
    require_result<Y>();
    using Outer = Around<Y>;
    Components<Device> all = components<With<Outer>>(y);
    const auto middle = all.begin() + static_cast<std::ptrdiff_t>(all.size() / 2);
    for (auto tangent = middle; tangent != all.end(); ++tangent) {
      if (tangent->is_pending() || tangent->storage.get() != direction) continue;
      *tangent = Component<Device>(sinter::clone(tangent->template variable<ValueOf<Y>, Y::rank>(y.device())));
    }
    return std::pair(result<Outer, ValueOf<Y>, Y::rank>({all.begin(), middle}, y.device()),
                     result<Outer, ValueOf<Y>, Y::rank>({middle, all.end()}, y.device()));
  }
  template <class A, class B>
  auto value_and_tangent(const std::pair<A, B>& ys) const {
    const auto a = value_and_tangent(ys.first);
    const auto b = value_and_tangent(ys.second);
    return std::pair(std::pair(a.first, b.first), std::pair(a.second, b.second));
  }
  template <class... Ys>
  auto value_and_tangent(const std::tuple<Ys...>& ys) const {
    return [&]<int... I>(Ints<I...>) {
      const std::tuple<decltype(value_and_tangent(std::get<I>(ys)))...> each{value_and_tangent(std::get<I>(ys))...};
      return std::pair(std::make_tuple(std::get<I>(each).first...), std::make_tuple(std::get<I>(each).second...));
    }(CountTo<sizeof...(Ys)>{});
  }
  template <class Y>
  void value_and_tangent(const Y& /*y*/) const {
    require_result<Y>();
  }

  template <class Y>
  static constexpr void require_result() {
    static_assert(TensorLike<Y>,
                  "sinter: the function of a grad returns one tensor, and that of a jvp may also return a pair or a "
                  "tuple of them; leave out .item(), and join a list with stack");
    if constexpr (TensorLike<Y>) {
      static_assert(Real<ValueOf<Y>>, "sinter: only floating-point elements have a derivative; return such a value");
      static_assert(std::same_as<DeviceOf<Y>, Device>, "sinter: the function must return a value on the device of x");
    }
  }

  /// Where the direction of a `jvp` lies. No tangent that the caller gets shares that memory.
  const Storage* direction;
};

template <class F, class X>
constexpr void require_function_of() {
  static_assert(std::is_invocable_v<F&, const X&>,
                "sinter: jvp and grad call their function with a value of a type of their own; pass a module, or a "
                "generic lambda such as [&](const auto& x) { return ...; }");
}

template <class X>
constexpr void require_differentiable() {
  static_assert(Real<ValueOf<X>>,
                "sinter: only floating-point elements have a derivative; convert x with cast<float>(x)");
}

}  // namespace detail

/// f(x), and its derivative as x moves along v. They are tensors, unless x or v is tracked or they move with the
/// argument of another jvp or grad.
template <class F, detail::TensorLike X, detail::TensorLike V>
auto jvp(F&& f, const X& x, const V& v) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  using Device = DeviceOf<X>;
  require_differentiable<X>();
  require_same_element<X, V>();
  static_assert(X::rank == V::rank, "sinter: the direction of jvp has the shape of x; repeat it with broadcast_to");
  common_device("jvp", x.device(), v.device());
  if (x.shape() != v.shape()) {
    fail<ShapeError>({"jvp: the direction must have the shape of x: ", v.shape().dims(), " for ", x.shape().dims(),
                      ". Repeat it with broadcast_to"});
  }
  using Outer = typename Joined<Along<Device>, PlaceOf<X>, PlaceOf<V>>::type;
  using Call = Perturbation<Device, Direction<false, Tracked<X> || Tracked<V>, std::remove_cvref_t<F>, Outer>>;
  const Components<Device> direction = Call::template components<Outer>(v);
  const auto moving = Call::template argument<Outer>(x, direction);
  require_function_of<F, decltype(moving)>();
  return Call{direction[0].storage.get()}.value_and_tangent(f(moving));
}

/// The gradient at x of a function that gives one element. It is a tensor, unless x is tracked or it moves with the
/// argument of another jvp or grad.
template <class F, detail::TensorLike X>
auto grad(F&& f, const X& x) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  using T = ValueOf<X>;
  using Device = DeviceOf<X>;
  require_differentiable<X>();
  using Outer = typename Joined<Along<Device>, PlaceOf<X>>::type;
  using Call = Perturbation<Device, Direction<true, Tracked<X>, std::remove_cvref_t<F>, Outer>>;
  const Ref<Pending<Device>> seed(new Pending<Device>(full_shape(x.shape().dims()), x.device()));
  Components<Device> tangents{seed->placeholder(sizeof(T))};
  if constexpr (Perturbed<X>)
    tangents.resize(Recorder<Outer>::count, zero_component(x.device(), sizeof(T), seed->shape));
  const auto moving = Call::template argument<Outer>(x, tangents);
  require_function_of<F, decltype(moving)>();

  const auto y = f(moving);
  using Y = std::remove_const_t<decltype(y)>;
  Call::template require_result<Y>();
  if (y.numel() != 1) {
    fail<ShapeError>({"grad: the function must give exactly one element, not ", y.shape().dims(),
                      ". Return its sum or mean, or use jvp"});
  }
  using Around = typename Call::template Around<Y>;
  const Components<Device> all = Call::template components<typename Call::template With<Around>>(y);
  Components<Device> gradients;
  for (std::size_t i = all.size() / 2; i < all.size(); ++i) {
    gradients.push_back(Transposition<T, ValueOf<Y>, Device>::of(all[i], *seed));
  }
  return Call::template result<Around, T, X::rank>(std::move(gradients), x.device());
}

}  // namespace sinter
