#pragma once

#include <string>
#include <tuple>

#include "sinter/lower/evaluator.hpp"
#include "sinter/lower/mover.hpp"
#include "sinter/lower/scatter_stage.hpp"
#include "sinter/ops/comparisons.hpp"
#include "sinter/ops/reductions.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

template <class T>
struct IsClose {
  static constexpr const char* name = "is_close";
  T relative;
  T absolute;
  template <class U>
  SINTER_FN bool operator()(U a, U b) const {
    const T gap = math::abs(static_cast<T>(a) - static_cast<T>(b));
    const bool is_within = gap <= absolute + relative * math::abs(static_cast<T>(b));
    return (a == b) | (math::isfinite(gap) & is_within);
  }
};

/// Writes the members of a node whose elements are Packs to as many tensors of one shape, with one kernel.
template <class N, class First, class... Rest>
void assign_together(const N& node, const First& first, const Rest&... rest) {
  Operand targets[] = {checked_target(first, node), checked_target(rest, node)...};
  Evaluation<DeviceOf<N>> evaluation(node.device());
  run_whole<DeviceOf<N>, N>(evaluation, {targets, 1 + sizeof...(Rest)}, &node);
  first.storage()->count_write();
  (rest.storage()->count_write(), ...);
}

template <class... Xs>
auto together(const Xs&... xs) {
  return map_nodes<Pack<ValueOf<Xs>...>>(Together{}, as_node(xs)...);
}

/// Whether some values can be the results of one kernel, if their shapes agree.
template <class X, class... Xs>
inline constexpr bool can_run_together =
    ((rank_of<Xs> == rank_of<X> && std::same_as<DeviceOf<Xs>, DeviceOf<X>>) && ...);

template <class X, class... Xs>
bool same_place_and_shape(const X& x, const Xs&... xs) {
  return ((xs.shape() == x.shape() && xs.device() == x.device()) && ...);
}

inline void check_separate(std::initializer_list<Operand> targets) {
  for (const Operand* a = targets.begin(); a != targets.end(); ++a) {
    for (const Operand* b = targets.begin(); b != a; ++b) {
      if (overlap(*a, *b))
        fail<ValueError>({"assign: two targets share memory, so the result would be either. Assign them one by one"});
    }
  }
}

/// A right side, read in full now. A tensor is copied, since it may be one of the targets.
template <class N>
auto snapshot(const N& node) {
  if constexpr (N::kind == Kind::constant) {
    return node.value;
  } else {
    return Evaluator<DeviceOf<N>>::evaluate(node);
  }
}

template <class... Targets, int... I, class... Nodes>
void assign_all(const std::tuple<Targets...>& targets, Ints<I...> /*positions*/, const Nodes&... values) {
  check_separate({checked_target(std::get<I>(targets), values)...});
  if constexpr (can_run_together<Targets...> && ((Nodes::kind != Kind::constant) || ...)) {
    if (same_place_and_shape(std::get<I>(targets)...))
      return assign_together(together(values...), std::get<I>(targets)...);
  }
  const std::tuple results{snapshot(values)...};
  (std::get<I>(targets).assign(std::get<I>(results)), ...);
}

/// The value of a tensor, a Variable or an expression, with nothing recorded.
template <class X>
TensorOf<X> plain_value(const X& x) {
  if constexpr (is_tensor<X>) {
    return x;
  } else if constexpr (Lazy<X>) {
    return Evaluator<DeviceOf<X>>::evaluate(as_node(x));
  } else {
    return x.value();
  }
}

/// The plan of a node that `run` knows the type of, for a target or, where that is null, for a new tensor.
template <class Device>
[[gnu::cold, gnu::noinline]] std::string plan_of(Device device, const Operand* target, Dims shape, int element_size,
                                                 RunNode<Device> run, const void* node) {
  std::string plan;
  Evaluation<Device> evaluation(device, &plan);
  Operand written = target != nullptr ? *target : evaluation.temporary(full_shape(shape), element_size);
  if (target != nullptr) evaluation.protect(target->storage);
  run(evaluation, {&written, 1}, node);
  return plan.empty() ? "nothing to run: the result is empty\n" : plan;
}

template <class Device, class N>
std::string plan_of(Device device, const Operand* target, const N& node) {
  return plan_of(device, target, node.shape().dims(), sizeof(ValueOf<N>), run_whole<Device, N>, &node);
}

}  // namespace detail

/// Runs an expression now. The result is a row-major tensor, or a Variable if the expression holds one.
/// A tensor is returned as it is.
template <detail::TensorLike X>
auto eval(const X& x) {
  if constexpr (detail::is_tensor<X>) {
    return x;
  } else if constexpr (detail::NodeOf<X>::tracked) {
    return detail::Recorder<detail::PlaceOf<X>>::evaluate(detail::as_node(x));
  } else {
    return detail::Evaluator<detail::DeviceOf<X>>::evaluate(detail::as_node(x));
  }
}

namespace detail {

/// As eval, for a value that is no result: what is computed in 16 bits is given in float.
template <class X>
auto eval_unrounded(const X& x) {
  if constexpr (Lazy<X>) {
    return sinter::eval(unrounded(as_node(x)));
  } else {
    return sinter::eval(x);
  }
}

}  // namespace detail

/// Several results as a tuple, from one kernel where their shapes agree.
template <detail::TensorLike X, detail::TensorLike Y, detail::TensorLike... Rest>
auto eval(const X& x, const Y& y, const Rest&... rest) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  constexpr bool tracked = ((NodeOf<X>::tracked || NodeOf<Y>::tracked) || ... || NodeOf<Rest>::tracked);
  if constexpr (!tracked && can_run_together<X, Y, Rest...>) {
    if (same_place_and_shape(x, y, rest...)) {
      const auto new_like = []<class Z>(const Z& z) { return allocate<ValueOf<Z>>("eval", z.shape(), z.device()); };
      std::tuple results{new_like(x), new_like(y), new_like(rest)...};
      std::apply([&](const auto&... targets) { assign_together(together(x, y, rest...), targets...); }, results);
      return results;
    }
  }
  return std::tuple{sinter::eval(x), sinter::eval(y), sinter::eval(rest)...};
}

/// `assign(std::tie(a, b), e1, e2)` reads every right side first, and is one kernel where the shapes agree.
template <class... Targets, detail::TensorOrNumber... Xs>
void assign(const std::tuple<Targets...>& targets, const Xs&... values) {
  static_assert(sizeof...(Targets) == sizeof...(Xs), "sinter: assign takes one value for each target");
  static_assert((detail::is_tensor<std::remove_cvref_t<Targets>> && ...),
                "sinter: the targets of assign must be tensors");
  [&]<int... I>(detail::Ints<I...> positions) {
    detail::assign_all(targets, positions, detail::assignable("assign", std::get<I>(targets), values)...);
  }(detail::CountTo<sizeof...(Xs)>{});
}

/// A row-major copy with storage of its own.
template <detail::TensorLike X>
auto clone(const X& x) {
  if constexpr (detail::is_tensor<X>) {
    return detail::Evaluator<detail::DeviceOf<X>>::evaluate(detail::as_node(x));
  } else {
    return sinter::eval(detail::apply(detail::Identity{}, x));
  }
}

/// Whether |a - b| <= atol + rtol * |b| everywhere. NaN is close to nothing. Waits for the device.
template <detail::TensorLike A, detail::TensorLike B>
bool allclose(const A& a, const B& b, double rtol = 1e-5, double atol = 1e-8) {
  using T = std::conditional_t<detail::Real<detail::ValueOf<A>>, detail::Computed<detail::ValueOf<A>>, double>;
  if (!(rtol >= 0 && atol >= 0))
    detail::fail<ValueError>({"allclose: tolerances cannot be negative: ", rtol, " and ", atol});
  return sinter::all(detail::compare(detail::IsClose<T>{static_cast<T>(rtol), static_cast<T>(atol)}, a, b)).item();
}

/// The stages that an expression's type is cut into: 0 for a tensor. Overlap, strides or cuBLASLt can add launches, and
/// equal stages run once.
template <detail::TensorLike X>
inline constexpr int stage_count =
    detail::NodeOf<X>::kind == detail::Kind::leaf ? 0 : detail::StageCount<detail::NodeOf<X>>::value;

/// Each stage that `eval(x)` would run, with what it fuses, the path that it takes and its bytes. Runs nothing.
template <detail::TensorLike X>
std::string explain(const X& x) {
  if constexpr (detail::NodeOf<X>::kind == detail::Kind::leaf) {
    return "nothing to run: this is in memory already\n";
  } else {
    return detail::plan_of(x.device(), nullptr, detail::as_node(x));
  }
}

/// The same for `target.assign(value)`. For `w -= e`, ask for `explain(w, w - e)`.
template <class T, int Rank, class Device, detail::TensorOrNumber X>
std::string explain(const Tensor<T, Rank, Device>& target, const X& value) {
  const auto& node = detail::assignable("explain", target, value);
  const detail::Operand operand = detail::checked_target(target, node);
  return detail::plan_of(target.device(), &operand, node);
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
