#pragma once

#include <cstdint>
#include <utility>

#include "sinter/ops/indexing.hpp"

// Quantised weights are the map `dequantize(values, take<-1>(scales, group_of_column))` of three tensors, which fuses
// as any other map does. A product knows it by its type, and reads the values and the scales itself.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

struct Dequantize {
  static constexpr const char* name = "dequantize";
  static constexpr bool ends_in_product = false;  // It rounds its own.

  template <class Scale>
  SINTER_FN Scale operator()(std::int8_t value, Scale scale) const {
    return math::product(static_cast<Scale>(value), scale);
  }

  /// The values that share a scale. Rows are stored padded to a multiple of it.
  Index group;
};

/// The weights that some values stand for. `groups` says which of a row's scales each of its values has.
template <class T, class Values, class Scales, class Groups>
auto dequantized(Dequantize op, const Values& values, const Scales& scales, const Groups& groups) {
  return map_nodes<T>(op, values, gather(Gather<Scales::rank - 1, false>{}, scales, groups));
}

/// What `quantize` gives.
template <class N>
concept StoredQuantized = NodeWith<N, Dequantize> && (ChildOf<0, N>::kind == Kind::leaf);

/// Such weights under any views but a reshape, and under a cast that rounds them at most once.
template <class N>
inline constexpr bool is_quantized = StoredQuantized<N>;
template <Cover How, class T, int Rank, class Device, class Source>
inline constexpr bool is_quantized<Node<Remap<How>, T, Rank, Device, Source>> = is_quantized<Source>;
template <class T, int Rank, class Device, class Source>
inline constexpr bool is_quantized<Node<Cast<T>, T, Rank, Device, Source>> =
    is_quantized<Source> && std::same_as<ValueOf<Source>, Computed<T>>;

template <class N>
const auto& values_of(const N& weights) {
  return at<0>(weights.children);
}
template <class N>
const auto& scales_of(const N& weights) {
  return at<0>(at<1>(weights.children).children);
}
template <class N>
const auto& groups_of(const N& weights) {
  return at<1>(at<1>(weights.children).children);
}

/// Picks from the values and the scales, so that nothing else is dequantised.
template <int Axis, class N, class I>
auto take_quantized(const N& weights, const I& indices) {
  constexpr Gather<Axis, false> along_axis;
  const auto values = gather(along_axis, values_of(weights), indices);
  if constexpr (Axis == N::rank - 1) {
    const auto groups = gather(Gather<0, false>{}, groups_of(weights), indices);
    return dequantized<ValueOf<N>>(weights.op, values, scales_of(weights), groups);
  } else {
    const auto scales = gather(along_axis, scales_of(weights), indices);
    return dequantized<ValueOf<N>>(weights.op, values, scales, groups_of(weights));
  }
}

}  // namespace detail

/// Of quantised weights, it reads only what it picks.
template <int Axis, detail::TensorLike X, detail::TensorLike I>
  requires detail::StoredQuantized<detail::NodeOf<X>>
auto take(X&& x, I&& indices) {
  constexpr int axis = detail::checked_axis<Axis, detail::rank_of<X>>();
  return detail::Expression(detail::take_quantized<axis>(detail::as_node(x), detail::as_node(indices)));
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
