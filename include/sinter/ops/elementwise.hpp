#pragma once

#include <type_traits>
#include <utility>

#include "sinter/core/dual.hpp"
#include "sinter/core/math.hpp"
#include "sinter/expr/algebra.hpp"
#include "sinter/expr/expression.hpp"
#include "sinter/expr/kernel_tree.hpp"

// An elementwise operation is a functor on computed values (float for 16-bit elements), with:
//   name                            for plans and messages
//   slope(x, y)                     of one operand: dy/dx, given the operand and the result
//   pullback<I>(gradient, y, xs...) of several: the gradient of operand I
//   reads[I]                        what that needs for operand I, if not all operands: a bit for each, or the_result
//   underflows                      true if it makes tiny results of ordinary operands, as exp does
//   ends_in_product                 false if its last step is never a multiplication, which saves an instruction
// One with neither slope nor pullback does not compile where a gradient must pass it.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

inline constexpr unsigned the_result = 1U << 31U;

template <class X>
concept TensorOrNumber = TensorLike<X> || Number<X>;
/// The operands of one operation: tensors, expressions and numbers, but not only numbers.
template <class... Xs>
concept Operands = (TensorOrNumber<Xs> && ...) && (TensorLike<Xs> || ...);

template <class... Xs>
struct FirstElement {
  using type = void;
};
template <class X, class... Rest>
struct FirstElement<X, Rest...> : FirstElement<Rest...> {};
template <TensorLike X, class... Rest>
struct FirstElement<X, Rest...> {
  using type = ValueOf<X>;
};
/// The element type of the first operand that is not a number.
template <class... Xs>
using ElementOf = typename FirstElement<Xs...>::type;

template <class T, class... Xs>
constexpr void require_elements() {
  static_assert(((Number<Xs> || std::same_as<ElementOf<Xs>, T>) && ...),
                "sinter: these operands have different element types; convert one with cast<T>(x)");
}

/// A number as an element of type T. An integer that T cannot hold is refused, unless its integers wrap anyway.
template <class T, bool Wraps = false, class N>
Constant<T> constant(const char* operation, N number) {
  static_assert(Real<T> || std::is_integral_v<N>,
                "sinter: an integer tensor cannot take a fraction; convert the tensor with cast<float>(x)");
  if constexpr (!Real<T> && std::is_integral_v<N> && (!Wraps || std::same_as<T, bool>)) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8_t is a number
    const auto wide = static_cast<std::conditional_t<std::is_signed_v<N>, std::int64_t, std::uint64_t>>(number);
    if (std::cmp_not_equal(static_cast<std::int64_t>(static_cast<T>(number)), wide)) {
      fail<ValueError>({operation, ": ", number, " does not fit ", element_name<T>(), ". Widen the tensor with cast"});
    }
  }
  return {static_cast<Computed<T>>(number)};
}

template <class Op>
concept Wrapping = Op::wraps;

template <class T, class Op, class X>
decltype(auto) operand(X&& x) {
  if constexpr (Number<X>) {
    return constant<T, Wrapping<Op>>(name_of<Op>, x);
  } else {
    return std::forward<X>(x);
  }
}

constexpr int largest(std::initializer_list<int> values) {
  int most = 0;
  for (const int value : values) most = value > most ? value : most;
  return most;
}

template <class... Xs>
inline constexpr int widest_rank = largest({rank_of<Xs>...});

template <int Axis, class X>
inline constexpr int axis_from_end = checked_axis<Axis, rank_of<X>>() - (rank_of<X> == 0 ? 1 : rank_of<X>);

/// The shape that all of these broadcast to. Throws where there is none.
template <int Rank, int... Ranks>
[[gnu::noinline]] Shape<Rank> common_shape(const char* operation, const Shape<Ranks>&... shapes) {
  Shape<Rank> common;
  bool are_equal = ((Ranks == Rank || Ranks == 0) && ...);
  const Index* first = nullptr;
  ((first = first == nullptr && Ranks == Rank ? shapes.values : first), ...);
  for (int axis = 0; are_equal && axis < Rank; ++axis) {
    common.values[axis] = first[axis];
    are_equal = ((Ranks != Rank || shapes.values[Ranks == Rank ? axis : 0] == first[axis]) && ...);
  }
  if (!are_equal) broadcast_shapes(operation, common.values, Rank, {shapes.dims()...});
  return common;
}

/// An elementwise node with elements of type T, over operands of any element types, which it broadcasts.
template <class T, class Op, class X, class... Xs>
auto map_nodes(const Op& op, X&& x, Xs&&... xs) {
  if constexpr (widest_rank<Xs...> == 0) {
    return make_node<T>(name_of<Op>, op, x.shape(), std::forward<X>(x), std::forward<Xs>(xs)...);
  } else {
    return make_node<T>(name_of<Op>, op, common_shape<widest_rank<X, Xs...>>(name_of<Op>, x.shape(), xs.shape()...),
                        std::forward<X>(x), std::forward<Xs>(xs)...);
  }
}

template <class T, class>
using Repeat = T;

/// Applies a functor to operands of one element type. The result has that type too, or bool.
template <class Op, class... Xs>
auto apply(const Op& op, Xs&&... xs) {
  using T = ElementOf<Xs...>;
  require_elements<T, Xs...>();
  using Returned = decltype(op(std::declval<Repeat<Computed<T>, Xs>>()...));
  using Result = std::conditional_t<std::same_as<Returned, bool>, bool, T>;
  return map_nodes<Result>(op, operand<T, Op>(std::forward<Xs>(xs))...);
}

template <class Op, class... Xs>
auto apply_real(const Op& op, Xs&&... xs) {
  require_real<ElementOf<Xs...>>();
  return detail::apply(op, std::forward<Xs>(xs)...);
}

struct Identity {
  static constexpr const char* name = "copy";
  static constexpr bool ends_in_product = false;
  static constexpr unsigned reads[] = {0};
  static constexpr Algebra algebra = Algebra::identity;
  template <class T>
  SINTER_FN T operator()(T x) const {
    return x;
  }
  template <class T>
  SINTER_FN T slope(T /*x*/, T /*y*/) const {
    return T(1);
  }
};

template <class To>
struct Cast {
  static constexpr const char* name = "cast";
  static constexpr bool ends_in_product = false;
  static constexpr unsigned reads[] = {0};
  template <class From>
  SINTER_FN Computed<To> operator()(From x) const {
    if constexpr (std::same_as<To, bool>) {
      return x != From(0);
    } else if constexpr (Integer<To> && std::is_floating_point_v<From>) {
      // C++ leaves the rest undefined, and CPUs and GPUs disagree on it. A byte wraps, as PyTorch's does.
      using Wide = std::conditional_t<sizeof(To) == 8, std::int64_t, std::int32_t>;
      constexpr auto limit = static_cast<From>(std::uint64_t{1} << (8 * sizeof(Wide) - 1));
      return static_cast<To>(static_cast<Wide>(math::select(math::abs(x) < limit, x, -limit)));
    } else {
      return static_cast<Computed<To>>(static_cast<To>(x));
    }
  }
  template <class From, class T>
  SINTER_FN T slope(From /*x*/, T /*y*/) const {
    return 1;
  }
};

/// A view, or another operation whose result is made of its operands' elements.
template <class N>
concept OnlyMoves = N::kind == Kind::view || N::op_type::only_moves;

template <class N>
constexpr bool is_exact();

template <class N, class>
struct IsInexact : std::bool_constant<!is_exact<N>()> {};

/// Whether storing a node in its own type would change none of its values.
template <class N>
constexpr bool is_exact() {
  if constexpr (!Half<ValueOf<N>> || N::kind == Kind::leaf || N::kind == Kind::constant) {
    return true;
  } else if constexpr (OnlyMoves<N> || (N::kind == Kind::gather && !BindsItself<N>)) {
    return over_children<IsInexact, void, N> == 0;
  } else {
    return std::derived_from<typename N::op_type, Cast<ValueOf<N>>>;
  }
}

/// A cast of a value that has been rounded to 16 bits. Its derivative is the cast back, which rounds.
template <class From, class To>
struct CastFromHalf : Cast<To> {
  template <int I, class T>
  SINTER_FN T pullback(T gradient, T /*y*/, float /*x*/) const {
    return static_cast<T>(static_cast<float>(From(gradient)));
  }
};

template <class T, class X>
using ArgumentFor = Computed<std::conditional_t<Number<X>, T, ElementOf<X>>>;

}  // namespace detail

/// Converts each element. Towards an integer a fraction is cut off; NaN and what is out of range give its lowest value.
template <class T, detail::TensorLike X>
auto cast(X&& x) {
  static_assert(detail::Element<T>, "sinter: cast<T> takes an element type of a tensor, such as float or int64_t");
  using From = detail::ValueOf<X>;
  constexpr bool is_exact = detail::is_exact<detail::NodeOf<X>>();
  if constexpr (std::same_as<T, bool> && !is_exact) {
    // This is a comparison with 0, so its operand is rounded.
    return sinter::cast<bool>(sinter::cast<From>(std::forward<X>(x)));
  } else if constexpr (detail::Half<From> && !std::same_as<From, T> && is_exact) {
    return detail::map_nodes<T>(detail::CastFromHalf<From, T>{}, std::forward<X>(x));
  } else {
    return detail::map_nodes<T>(detail::Cast<T>{}, std::forward<X>(x));
  }
}

/// Applies the user's functor, whose call operator is marked SINTER_FN, to broadcast operands.
template <class Functor, class... Xs>
  requires detail::Operands<Xs...>
auto elementwise(Functor functor, Xs&&... xs) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  using T = ElementOf<Xs...>;
  using Op = UserFunctor<Functor>;
  require_elements<T, Xs...>();
  static_assert(std::is_trivially_copy_constructible_v<Functor> && std::is_trivially_destructible_v<Functor>,
                "sinter: a functor is copied into kernels byte by byte; pass tensors as operands, not as its members");
  static_assert(std::is_invocable_v<const Functor&, ArgumentFor<T, Xs>...>,
                "sinter: this functor cannot take these operands; give it a const call operator with one number each");
  using Returned = std::remove_cvref_t<std::invoke_result_t<const Functor&, ArgumentFor<T, Xs>...>>;
  using Result = std::conditional_t<std::same_as<Returned, Computed<T>>, T, Returned>;
  static_assert(Element<Result>, "sinter: a functor must return an element type of a tensor, such as float or bool");
  return map_nodes<Result>(Op{functor}, operand<T, Op>(std::forward<Xs>(xs))...);
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
