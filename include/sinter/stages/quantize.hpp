#pragma once

#include <cstdint>

#include "sinter/core/bad_elements.hpp"
#include "sinter/lower/eval.hpp"
#include "sinter/ops/dequantize.hpp"
#include "sinter/ops/factories.hpp"
#include "sinter/ops/functions.hpp"
#include "sinter/ops/reductions.hpp"
#include "sinter/ops/views.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

struct QuantizeOptions {
  Index group = 32;
};

/// The value that the largest magnitude of a group gets.
inline constexpr int largest_quantized = 127;
/// A group that is longer than its row is cut to a multiple of this, so that products can still read whole vectors.
inline constexpr Index group_granule = 32;

struct ScaleOfGroup {
  static constexpr const char* name = "scale_of_group";

  template <class T>
  SINTER_FN T operator()(T largest) const {
    const T scale = math::quotient(largest, T(largest_quantized));
    // Rounded up, the scale of the very largest number would bring it back as infinity.
    const bool comes_back = math::isfinite(math::product(scale, T(largest_quantized)));
    const bool overflows = math::isfinite(largest) & !comes_back;
    return math::from_bits<T>(math::to_bits(scale) - math::Bits<T>{overflows});
  }
};

struct Quantize {
  static constexpr const char* name = "quantize";

  /// A scale of 0 gives zeros. So does one that is not finite, and they then stand for NaN.
  template <class T>
  SINTER_FN std::int8_t operator()(T weight, T scale) const {
    // Numbers of this size are 1 apart, so adding it rounds to the nearest even integer, which is left in the low bits.
    constexpr T anchor = sizeof(T) == sizeof(float) ? T(0x1.8p23) : T(0x1.8p52);
    const T steps = math::select((scale > 0) & math::isfinite(scale), math::quotient(weight, scale), T(0));
    // A subnormal scale has so few bits that the quotient may lie outside the range.
    const T bounded = math::minimum(math::maximum(steps, T(-largest_quantized)), T(largest_quantized));
    return static_cast<std::int8_t>(math::to_bits(bounded + anchor));
  }
};

/// The three tensors of a quantised matrix. The rows of `values` are padded to whole groups.
template <class Scale, class Device>
struct QuantizedRows {
  Tensor<std::int8_t, 2, Device> values;
  Tensor<Scale, 2, Device> scales;
  Tensor<std::int32_t, 1, Device> groups;
};

/// Each back end specialises it, with `static void run(const Tensor<Scale, 2, Device>& scales)`, which refuses weights
/// that are not finite: they make the scale of their group so too.
template <class Device>
struct ScaleCheck : Runtime<Device> {};

template <class T, class Device>
[[gnu::noinline]] QuantizedRows<Computed<T>, Device> quantize_rows(Tensor<T, 2, Device> weights, Index group) {
  using Scale = Computed<T>;
  const Device device = weights.device();
  const Index rows = weights.shape().values[0];
  const Index columns = weights.shape().values[1];
  const Index groups = divide_up(columns, group);
  if (groups > INT32_MAX) fail<ValueError>({"quantize: a row cannot have ", groups, " groups. Use larger ones"});
  if (columns % group != 0) {
    const Tensor padded = sinter::zeros<T>({rows, groups * group}, device);
    sinter::slice<1>(padded, 0, columns).assign(weights);
    weights = padded;
  }

  const Tensor grouped = sinter::reshape(weights, {rows * groups, group});
  const Tensor scales = map_nodes<Scale>(ScaleOfGroup{}, sinter::max<1>(sinter::abs(grouped), keepdims));
  const Tensor scales_by_row = sinter::reshape(scales, {rows, groups});
  ScaleCheck<Device>::run(scales_by_row);
  const Tensor values = map_nodes<std::int8_t>(Quantize{}, grouped, scales);
  const Tensor numbers = sinter::cast<std::int32_t>(positions(Shape<2>{{groups, group}}, Shape<2>{{1, 0}}, device));
  return {sinter::reshape(values, {rows, groups * group}), scales_by_row,
          sinter::slice<0>(flattened(numbers), 0, columns)};
}

/// The rows of a matrix under the axes that `shape` has before its last.
template <class T, int Rank, class Device>
Tensor<T, Rank, Device> with_leading_axes(const Tensor<T, 2, Device>& rows, Shape<Rank> shape) {
  shape.values[Rank - 1] = rows.shape().values[1];
  return reshaped(rows, shape);
}

}  // namespace detail

/// Rounds weights to 8 bits now, with one scale for each group along the last axis. The result is an expression of
/// their type and shape, which products read in place. No gradient passes it.
template <detail::TensorLike W>
auto quantize(const W& w, detail::QuantizeOptions options = {}) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  constexpr int rank = rank_of<W>;
  require_real<ValueOf<W>>();
  static_assert(rank >= 1, "sinter: quantize makes groups along the last axis, so it needs one; add it with unsqueeze");
  if (options.group < 1) fail<ValueError>({"quantize: a group must have at least 1 element, not ", options.group});

  const Shape<rank> shape = w.shape();
  const Index columns = shape.values[rank - 1];
  const Index group = smaller(options.group, larger(divide_up(columns, group_granule), 1) * group_granule);
  const Shape<2> as_matrix{{element_count({shape.values, rank - 1}), columns}};
  const auto stored = quantize_rows(reshaped(plain_value(w), as_matrix), group);
  return dequantized<ValueOf<W>>(Dequantize{group},
                                 sinter::slice<-1>(with_leading_axes(stored.values, shape), 0, columns),
                                 with_leading_axes(stored.scales, shape), stored.groups);
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
