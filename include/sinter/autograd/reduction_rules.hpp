#pragma once

#include "sinter/autograd/formula_rule.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail {

/// The shapes of a reduction.
struct ReducedShapes {
  [[gnu::noinline]] ReducedShapes(Dims shape, unsigned axes) : whole(full_shape(shape)), kept(whole) {
    for (int axis = 0; axis < shape.rank; ++axis) {
      if ((axes >> axis & 1U) != 0) count *= std::exchange(kept[max_rank - shape.rank + axis], 1);
    }
  }

  /// Repeats a result along the reduced axes.
  template <class Device>
  void broadcast(Evaluation<Device>& evaluation, Operand& result) const {
    evaluation.reshape(result, result.shape.dims(), kept.dims());
    result.shape = whole;
  }

  FullShape whole;
  /// With size 1 along the reduced axes.
  FullShape kept;
  /// How many elements go into each result.
  Index count = 1;
};

/// Holds the further reductions of the operand that a derivative needs, in the precision of computing.
template <class Device>
struct Statistics {
  Evaluation<Device>& evaluation;
  const ReducedShapes& shapes;
  Operand results[2] = {};
  int count = 0;
};

template <class Reducer, class Device, class N>
auto statistic(Statistics<Device>& statistics, const N& node) {
  using T = typename Reducer::type;
  Evaluation<Device>& evaluation = statistics.evaluation;
  Operand& result = statistics.results[statistics.count++] = evaluation.temporary(statistics.shapes.kept, sizeof(T));
  reduce_to<Reducer, T>(evaluation, {result}, node, Identity{});
  return evaluation.template wide<T>(result);
}

/// The derivative of a reducer other than sum and mean: `of(g, x, y, statistics)` is the gradient of the operand x,
/// given that of the result y.
template <class Reducer>
struct ReducerDerivative {
  static_assert(never<Reducer>,
                "sinter: a gradient must pass this reduction, but it has none; specialise ReducerDerivative for it, or "
                "pass detach(x)");
};

/// Equal elements share the gradient. A NaN is always the result.
template <class T, bool Largest>
struct ReducerDerivative<Extreme<T, Largest>> {
  struct Ties {
    SINTER_FN T operator()(T x, T y) const { return math::select((x == y) | math::isnan(x), T(1), T(0)); }
  };
  SINTER_FN T operator()(T g, T x, T y, T ties) const { return g / ties * Ties{}(x, y); }

  auto of(const auto& g, const auto& x, const auto& y, auto& statistics) const {
    return map_nodes<T>(*this, g, x, y, statistic<Sum<T>>(statistics, map_nodes<T>(Ties{}, x, y)));
  }
};

/// The product of the other elements, which dividing the result would not give beside a zero.
template <class T>
struct ReducerDerivative<Product<T>> {
  struct IsZero {
    SINTER_FN T operator()(T x) const { return math::select(x == 0, T(1), T(0)); }
  };
  struct OneForZero {
    SINTER_FN T operator()(T x) const { return math::select(x == 0, T(1), x); }
  };
  SINTER_FN T operator()(T g, T x, T zeros, T product_without_zeros) const {
    return g * math::select(zeros > IsZero{}(x), T(0), product_without_zeros / OneForZero{}(x));
  }

  auto of(const auto& g, const auto& x, const auto& /*y*/, auto& statistics) const {
    return map_nodes<T>(*this, g, x, statistic<Sum<T>>(statistics, map_nodes<T>(IsZero{}, x)),
                        statistic<Product<T>>(statistics, map_nodes<T>(OneForZero{}, x)));
  }
};

template <class T, int Correction>
struct ReducerDerivative<Variance<T, Correction>> {
  SINTER_FN T operator()(T g, T x, T mean, T divisor) const { return 2 * g * (x - mean) / divisor; }

  auto of(const auto& g, const auto& x, const auto& /*y*/, auto& statistics) const {
    const Constant<T> divisor{static_cast<T>(larger(statistics.shapes.count - Correction, 0))};
    return map_nodes<T>(*this, g, x, statistic<Mean<T>>(statistics, x), divisor);
  }
};

/// At zero the norm has no slope, and passes 0.
template <class T>
struct ReducerDerivative<Norm<T>> {
  SINTER_FN T operator()(T g, T x, T y) const { return math::select(y == 0, T(0), g * (x / y)); }

  auto of(const auto& g, const auto& x, const auto& y, auto& /*statistics*/) const {
    return map_nodes<T>(*this, g, x, y);
  }
};

template <class T>
struct ReducerDerivative<LogSumExp<T>> {
  SINTER_FN T operator()(T g, T x, T y) const { return g * math::exp(x - y); }

  auto of(const auto& g, const auto& x, const auto& y, auto& /*statistics*/) const {
    return map_nodes<T>(*this, g, x, y);
  }
};

/// The entry of a sum, or with `is_mean` of a mean. Its gradient is a broadcast, which takes no kernel.
template <class T, class Device>
[[gnu::noinline]] History<Device>* sum_entry(Recording<Device>& recording, History<Device>* input, Dims operand,
                                             unsigned axes, bool is_mean, Dims shape) {
  History<Device>* entry = recording.new_entry(shape, {input});
  if (entry == nullptr) return nullptr;
  entry->set_rule([input, is_mean, shapes = ReducedShapes(operand, axes)](Backward<T, Device> pass, Gradient gradient) {
    shapes.broadcast(pass.evaluation, gradient.tensor);
    if (is_mean) gradient.factor /= static_cast<double>(larger(shapes.count, 1));
    pass.give(input, gradient);
  });
  return entry;
}

/// X is the element type of the operand.
template <class Reducer, class X, class Device>
struct ReducerRule {
  void operator()(Backward<Computed<X>, Device> pass, Gradient gradient) const {
    Operand repeated_result = y;
    shapes.broadcast(pass.evaluation, gradient.tensor);
    shapes.broadcast(pass.evaluation, repeated_result);
    Statistics<Device> statistics{pass.evaluation, shapes};
    const auto contribution = ReducerDerivative<Reducer>{}.of(pass.elements(gradient), pass.template saved<X>(x),
                                                              pass.wide(repeated_result), statistics);
    pass.add(pass.accumulate_in(*input), contribution);
  }

  History<Device>* input;
  ReducedShapes shapes;
  Operand x;
  Operand y;
};

template <class Reducer, class X, class Device>
[[gnu::noinline]] History<Device>* reducer_entry(Recording<Device>& recording, const TrackedOperand<Device>& x,
                                                 unsigned axes, const TrackedOperand<Device>& y) {
  History<Device>* entry = recording.new_entry(y.shape(), {x.history});
  if (entry == nullptr) return nullptr;
  entry->set_rule(ReducerRule<Reducer, X, Device>{
      x.history, ReducedShapes(x.shape(), axes), x.saved_in(*entry, Reducer::name), y.saved_in(*entry, Reducer::name)});
  return entry;
}

template <class Reducer, unsigned Axes, bool KeepsAxes, int OperandRank>
struct Derivative<Reduce<Reducer, Axes, KeepsAxes, OperandRank>> {
  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    using T = ValueOf<N>;
    constexpr bool is_mean = std::same_as<Reducer, Mean<T>>;
    const auto& operand = at<0>(node.children);
    if constexpr (is_mean || std::same_as<Reducer, Sum<T>>) {
      const auto x = recording.record(operand);
      return recorded(with_children(node, x.value),
                      sum_entry<T>(recording, x.history, operand.extents.dims(), Axes, is_mean, node.extents.dims()));
    } else {
      const auto x = recording.store(operand);
      auto y = recorded<LeafOf<N>, Device>(recording.value_of(with_children(node, x.value)), nullptr);
      y.history = reducer_entry<Reducer, ValueOf<ChildOf<0, N>>, Device>(recording, x, Axes, y);
      return y;
    }
  }
};

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
