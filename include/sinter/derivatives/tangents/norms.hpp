#pragma once

#include "sinter/derivatives/splitting.hpp"
#include "sinter/ops/rows.hpp"
#include "sinter/stages/batch_norm.hpp"

// Softmax and the normalisations.

namespace sinter::detail {

template <>
struct TangentRule<Softmax> {
  template <class S, class N>
  static auto of(const S& splitter, const N& node) {
    const auto x = splitter.split(at<0>(node.children));
    const auto y = splitter.kept(with_children(node, x.value));
    // Its matrix of slopes is symmetric.
    return split_of(y, Softmax::pullback<0>(splitter.kept(x.tangent), y, x.value));
  }
};

template <>
struct TangentRule<LogSoftmax> {
  template <class S, class N>
  static auto of(const S& splitter, const N& node) {
    const auto x = splitter.split(at<0>(node.children));
    const auto y = splitter.kept(with_children(node, x.value));
    const auto moved = splitter.kept(x.tangent);
    return split_of(y, moved - sinter::sum<-1>(sinter::exp(y) * moved, keepdims));
  }
};

/// x, which is in memory, over the root of its rows' mean square, and times the weight.
template <class S, class X, class W>
auto scaled_rows(const S& splitter, const X& x, const W& weight, double eps) {
  const auto scale = splitter.kept(sinter::rsqrt(sinter::mean<-1>(sinter::square(x), keepdims) + eps));
  return map_nodes<ValueOf<X>>(Multiply{}, x * scale, weight);
}

template <>
struct TangentRule<RmsNorm> {
  template <class S, class N>
  static auto of(const S& splitter, const N& node) {
    return splitter.split(
        scaled_rows(splitter, splitter.kept(at<0>(node.children)), at<1>(node.children), node.op.eps));
  }
};

template <>
struct TangentRule<LayerNorm> {
  template <class S, class N>
  static auto of(const S& splitter, const N& node) {
    const auto x = splitter.kept(at<0>(node.children));
    const auto centred = splitter.kept(x - sinter::mean<-1>(x, keepdims));
    return splitter.split(map_nodes<ValueOf<N>>(
        Add{}, scaled_rows(splitter, centred, at<1>(node.children), node.op.eps), at<2>(node.children)));
  }
};

/// The statistics of a batch are given as constants, so what they change by as x moves is added to them.
template <>
struct TangentRule<BatchNormalise> {
  template <class S, class N>
  static auto of(const S& splitter, const N& node) {
    using T = ValueOf<N>;
    using C = Computed<T>;
    constexpr unsigned directions = directions_of<N>;
    const auto& inverse_deviation = at<2>(node.children);
    auto normalised = splitter.template stored<directions>(
        map_nodes<C>(Subtract{}, at<0>(node.children), at<1>(node.children)) * inverse_deviation);
    if (node.op.is_of_batch) {
      const auto centred = splitter.kept(normalised - change(splitter, channel_means(normalised)));
      const auto scale = splitter.kept(sinter::rsqrt(1 + change(splitter, channel_means(sinter::square(centred)))));
      normalised = splitter.template stored<directions>(centred * scale);
    }
    return splitter.split(
        map_nodes<T>(Add{}, map_nodes<C>(Multiply{}, normalised, at<3>(node.children)), at<4>(node.children)));
  }

 private:
  template <class N>
  static auto channel_means(const N& x) {
    return reduce_node < Mean<ValueOf<N>>, ValueOf<N>, ((1U << N::rank) - 1) & ~0b10U, true > (x);
  }

  /// 0, with the derivatives of the node.
  template <class S, class N>
  static auto change(const S& splitter, const N& node) {
    const auto value = splitter.kept(node);
    return value - untracked(value);
  }
};

}  // namespace sinter::detail
