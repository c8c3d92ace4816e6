#pragma once

#include "sinter/autograd/pooling_rules.hpp"
#include "sinter/autograd/reduction_rules.hpp"
#include "sinter/derivatives/splitting.hpp"
#include "sinter/ops/scan.hpp"
#include "sinter/ops/selection.hpp"
#include "sinter/ops/shifts.hpp"

// The reductions, scans and poolings that are not linear.

namespace sinter::detail {

/// Another reduction over the axes of the operation Op.
template <template <class> class Reducer, class Op, bool Keeps = Op::keeps_axes, class N>
auto reduced_like(const N& node) {
  return reduce_node<Reducer<Computed<ValueOf<N>>>, ValueOf<N>, Op::axes, Keeps>(node);
}

/// A reduction whose tangent is `Derived::tangent<Op>(splitter, x, its tangent, y)`, where y keeps its axes.
template <class Derived>
struct ReductionTangent {
  template <class S, class N>
  static auto of(const S& splitter, const N& node) {
    using Op = typename N::op_type;
    const auto parts = splitter.split(at<0>(node.children));
    const auto x = splitter.shared(parts.value);
    const auto y = splitter.kept(reduce_node<typename Op::reducer, ValueOf<N>, Op::axes, true>(x));
    return split_of(sinter::reshape(y, node.extents), Derived::template tangent<Op>(splitter, x, parts.tangent, y));
  }
};

/// Equal elements share the result. A NaN is always the result.
template <class T, bool Largest, unsigned Axes, bool KeepsAxes, int Rank>
struct TangentRule<Reduce<Extreme<T, Largest>, Axes, KeepsAxes, Rank>>
    : ReductionTangent<TangentRule<Reduce<Extreme<T, Largest>, Axes, KeepsAxes, Rank>>> {
  template <class Op, class S, class X>
  static auto tangent(const S& splitter, const X& x, const auto& moved, const auto& y) {
    using Ties = typename ReducerDerivative<Extreme<T, Largest>>::Ties;
    const auto ties = map_nodes<T>(Ties{}, untracked(x), untracked(y));
    const auto count = splitter.kept(reduced_like<Sum, Op>(ties));
    return map_nodes<ValueOf<X>>(Divide{}, reduced_like<Sum, Op>(sinter::where(ties != 0, moved, 0)), count);
  }
};

template <class T, unsigned Axes, bool KeepsAxes, int Rank>
struct TangentRule<Reduce<LogSumExp<T>, Axes, KeepsAxes, Rank>>
    : ReductionTangent<TangentRule<Reduce<LogSumExp<T>, Axes, KeepsAxes, Rank>>> {
  template <class Op>
  static auto tangent(const auto& /*splitter*/, const auto& x, const auto& moved, const auto& y) {
    return reduced_like<Sum, Op>(sinter::exp(x - y) * moved);
  }
};

template <class T, unsigned Axes, bool KeepsAxes, int Rank>
struct TangentRule<Reduce<Norm<T>, Axes, KeepsAxes, Rank>> {
  template <class S, class N>
  static auto of(const S& splitter, const N& node) {
    return splitter.split_here(
        detail::apply(Deviation{}, reduced_like<Sum, typename N::op_type>(sinter::square(at<0>(node.children)))));
  }
};

template <class T, int Correction, unsigned Axes, bool KeepsAxes, int Rank>
struct TangentRule<Reduce<Variance<T, Correction>, Axes, KeepsAxes, Rank>> {
  template <class S, class N>
  static auto of(const S& splitter, const N& node) {
    using Op = typename N::op_type;
    const auto x = splitter.shared(at<0>(node.children));
    const auto centred = x - splitter.kept(reduced_like<Mean, Op, true>(x));
    const Index divisor = larger(ReducedShapes(x.extents.dims(), Axes).count - Correction, 0);
    return splitter.split(reduced_like<Sum, Op>(sinter::square(centred)) / divisor);
  }
};

/// Running products by multiplications alone, in rounds that each double the length of the runs. A formula with a
/// division would have wrong higher derivatives at a zero. Axis counts from the end.
template <int Axis, class S, class N>
auto running_products(const S& splitter, const N& node) {
  using C = Computed<ValueOf<N>>;
  auto products = splitter.template stored<directions_of<N>>(map_nodes<C>(Identity{}, node));
  for (Index run = 1; run < node.extents[Axis]; run *= 2) {
    products =
        splitter.template stored<directions_of<N>>(products * shifted(Shift<C, Axis, false>{run, -run, 1}, products));
  }
  return products;
}

/// The value is the operation's own, which does not overflow on the way.
template <class T, int Axis>
struct TangentRule<Cumprod<T, Axis>> {
  template <class S, class N>
  static auto of(const S& splitter, const N& node) {
    const auto x = splitter.kept(at<0>(node.children));
    return split_of(with_children(node, splitter.split(x).value),
                    map_nodes<ValueOf<N>>(Identity{}, splitter.split(running_products<Axis>(splitter, x)).tangent));
  }
};

template <class T, unsigned Axes, bool KeepsAxes, int Rank>
struct TangentRule<Reduce<Product<T>, Axes, KeepsAxes, Rank>> {
  template <class S, class N>
  static auto of(const S& splitter, const N& node) {
    const auto products = from_axis<0>(splitter, at<0>(node.children));
    return splitter.split(map_nodes<ValueOf<N>>(Identity{}, sinter::reshape(products, node.extents)));
  }

 private:
  template <int Axis, class S, class N>
  static auto from_axis([[maybe_unused]] const S& splitter, const N& x) {
    if constexpr (Axis == Rank) {
      return x;
    } else if constexpr (has_bit<Axes, Axis>) {
      // The added 1 is the product of an empty axis.
      const auto products = running_products<Axis - Rank>(splitter, sinter::pad<Axis>(x, 1, 0, 1));
      return from_axis<Axis + 1>(splitter, sinter::slice<Axis>(products, -1));
    } else {
      return from_axis<Axis + 1>(splitter, x);
    }
  }
};

/// Each result is the element that wins its window.
template <class T, int Axes>
struct TangentRule<Pooling<Max<T>, Axes>> {
  template <class S, class N>
  static auto of(const S& splitter, const N& node) {
    const auto x = splitter.kept(at<0>(node.children));
    Recording<DeviceOf<N>> recording(node.place);
    const auto pooled = pool_with_winners(recording, with_children(node, unrounded(untracked(x))));
    const auto winners = untracked(splitter.template stored<0>(pooled.winners));
    return splitter.split(sinter::reshape(sinter::take_along<2>(as_planes(x), as_planes(winners)), node.extents));
  }

 private:
  template <class N>
  static auto as_planes(const N& x) {
    const Index* sizes = x.extents.values;
    return sinter::reshape(x, Shape<3>{{sizes[0], sizes[1], element_count({sizes + 2, Axes})}});
  }
};

}  // namespace sinter::detail
