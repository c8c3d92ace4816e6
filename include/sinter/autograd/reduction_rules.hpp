#pragma once

#include <utility>

#include "sinter/autograd/recording.hpp"

namespace sinter::detail {

/// The shapes of a reduction.
struct ReducedShapes {
  [[gnu::noinline]] ReducedShapes(Dims shape, unsigned axes) : whole(widened(shape)), kept(whole) {
    for (int axis = 0; axis < shape.rank; ++axis) {
      if ((axes >> axis & 1U) != 0) count *= std::exchange(kept.values[max_rank - shape.rank + axis], 1);
    }
  }

  /// A result, repeated along the reduced axes.
  template <class T, class Device>
  [[gnu::noinline]] Wide<T, Device> spread(const Wide<T, Device>& result) const {
    return sinter::broadcast_to(view(result, Reshape{}, kept), whole);
  }

  WideShape whole;
  /// With size 1 along the reduced axes.
  WideShape kept;
  /// How many elements go into each result.
  Index count = 1;
};

/// A further reduction of the operand that a derivative needs, in the precision of computing.
template <class Reducer, class N>
auto statistic(const ReducedShapes& shapes, const N& node) {
  const auto result = room_for<typename Reducer::type>(shapes.kept, node.device());
  reduce_to<Reducer>(into(result), node, Identity{});
  return leaf(result);
}

/// The derivative of a reducer other than sum and mean: `of(g, x, y, shapes)` is the gradient of the operand x, given
/// that of the result y.
template <class Reducer>
struct ReducerDerivative;

/// Equal elements share the gradient. A NaN is always the result.
template <class T, bool Largest>
struct ReducerDerivative<Extreme<T, Largest>> {
  struct Ties {
    SINTER_FN T operator()(T x, T y) const { return math::select((x == y) | math::isnan(x), T(1), T(0)); }
  };
  SINTER_FN T operator()(T g, T x, T y, T ties) const { return g / ties * Ties{}(x, y); }

  template <class G, class X>
  auto of(const G& g, const X& x, const X& y, const ReducedShapes& shapes) const {
    return map_nodes<T>(*this, g, x, y, statistic<Sum<T>>(shapes, map_nodes<T>(Ties{}, x, y)));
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

  template <class G, class X>
  auto of(const G& g, const X& x, const X& /*y*/, const ReducedShapes& shapes) const {
    return map_nodes<T>(*this, g, x, statistic<Sum<T>>(shapes, map_nodes<T>(IsZero{}, x)),
                        statistic<Product<T>>(shapes, map_nodes<T>(OneForZero{}, x)));
  }
};

template <class T, int Correction>
struct ReducerDerivative<Variance<T, Correction>> {
  SINTER_FN T operator()(T g, T x, T mean, T divisor) const { return 2 * g * (x - mean) / divisor; }

  template <class G, class X>
  auto of(const G& g, const X& x, const X& /*y*/, const ReducedShapes& shapes) const {
    const Constant<T> divisor{static_cast<T>(larger(shapes.count - Correction, 0))};
    return map_nodes<T>(*this, g, x, statistic<Mean<T>>(shapes, x), divisor);
  }
};

/// At zero the norm has no slope, and passes 0.
template <class T>
struct ReducerDerivative<Norm<T>> {
  SINTER_FN T operator()(T g, T x, T y) const { return math::select(y == 0, T(0), g * (x / y)); }

  template <class G, class X>
  auto of(const G& g, const X& x, const X& y, const ReducedShapes& /*shapes*/) const {
    return map_nodes<T>(*this, g, x, y);
  }
};

template <class T>
struct ReducerDerivative<LogSumExp<T>> {
  SINTER_FN T operator()(T g, T x, T y) const { return g * math::exp(x - y); }

  template <class G, class X>
  auto of(const G& g, const X& x, const X& y, const ReducedShapes& /*shapes*/) const {
    return map_nodes<T>(*this, g, x, y);
  }
};

template <>
struct Derivative<Kind::reduce> {
  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    using T = ValueOf<N>;
    using Reducer = typename N::op_type::reducer;
    constexpr bool is_mean = std::same_as<Reducer, Mean<Computed<T>>>;
    const ReducedShapes shapes(at<0>(node.children).shape().dims(), N::op_type::axes);
    if constexpr (is_mean || std::same_as<Reducer, Sum<Computed<T>>>) {
      auto [x, input] = recording.record(at<0>(node.children));
      auto entry = new_entry<T>(node.shape().dims(), node.device(), input);
      if (entry) set_sum_rule(*entry, input.get(), shapes, is_mean ? larger(shapes.count, 1) : 1);
      return recorded(with_children(node, std::move(x)), std::move(entry));
    } else {
      const auto x = recording.store(at<0>(node.children));
      const auto y = value_of(with_children(node, leaf(x.value())));
      auto entry = new_entry<T>(node.shape().dims(), node.device(), x.history());
      if (entry) {
        set_reducer_rule<Reducer>(*entry, x.history().get(), shapes, save(*entry, Reducer::name, x.value()),
                                  save(*entry, Reducer::name, y));
      }
      return recorded(leaf(y), std::move(entry));
    }
  }

 private:
  template <class T, class Device>
  [[gnu::noinline]] static void set_sum_rule(History<T, Device>& entry, History<T, Device>* input,
                                             const ReducedShapes& shapes, Index divisor) {
    set_rule(entry, [=](const Gradient<T, Device>& gradient) {
      give(input,
           {shapes.spread(gradient.tensor), gradient.factor / static_cast<double>(divisor), gradient.is_uniform});
    });
  }

  template <class Reducer, class T, class Device>
  static void set_reducer_rule(History<T, Device>& entry, History<T, Device>* input, const ReducedShapes& shapes,
                               const Wide<T, Device>& x, const Wide<T, Device>& y) {
    set_rule(entry, [=](const Gradient<T, Device>& gradient) {
      const auto g = elements(gradient.with(shapes.spread(gradient.tensor)));
      auto contribution = ReducerDerivative<Reducer>{}.of(g, leaf(x), leaf(shapes.spread(y)), shapes);
      add_to(detail::open(*input), std::move(contribution));
    });
  }
};

}  // namespace sinter::detail
