#pragma once

#include "sinter/autograd/formula_rule.hpp"
#include "sinter/ops/rows.hpp"

// The derivatives of layer_norm and rms_norm. Each is one row stage, which takes the statistics again, as it has each
// row at hand anyway.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail {

/// Gives the gradient of x, and the terms that add up to that of the weight. The gradient of the normalised value is
/// h = g * weight; `mean_h` is its mean where the norm centres, and `covariance` the mean of h * centred.
struct NormSlopes {
  template <class T>
  SINTER_FN Pack<T, T> operator()(T centred, T scale, T g, T weight, T mean_h, T covariance, T previous) const {
    const T normalised = centred * scale;
    const T slope = (g * weight - mean_h - normalised * (covariance * scale)) * scale;
    return pack(slope + previous, g * normalised);
  }
};

/// The row operation of that gradient: for layer_norm or, without Centres, for rms_norm.
template <bool Centres>
struct NormPullback {
  static constexpr Kind kind = Kind::row;
  static constexpr const char* name = "norm_pullback";
  static constexpr int row_operands = 3;
  double eps;

  template <class T, class Previous>
  auto over_row(row::Row<0, T> x, row::Row<1, T> g, row::Row<2, T> weight, Previous previous) const {
    const InverseDeviation<T> inverse_deviation{static_cast<T>(eps)};
    if constexpr (Centres) {
      const auto mean = row::reduce<Mean<T>>(x);
      const auto variance = row::reduce<MeanSquare<T, 0>>(x - mean);
      const auto scale = row::once(row::apply(inverse_deviation, variance));
      const auto h = row::keep(g * weight);
      const auto mean_h = row::reduce<Mean<T>>(h);
      const auto covariance = row::reduce<Mean<T>>(h * (x - mean));
      return row::program(mean, variance, scale, h, mean_h, covariance,
                          row::apply(NormSlopes{}, x - mean, scale, g, weight, mean_h, covariance, previous));
    } else {
      const auto mean_square = row::reduce<MeanSquare<T, 0>>(x);
      const auto scale = row::once(row::apply(inverse_deviation, mean_square));
      const auto covariance = row::reduce<Mean<T>>(g * weight * x);
      return row::program(mean_square, scale, covariance,
                          row::apply(NormSlopes{}, x, scale, g, weight, row::number(T(0)), covariance, previous));
    }
  }
};

/// X and W are the element types of the input and the weight.
template <bool Centres, class X, class W, class Device>
struct NormRule {
  using T = Computed<X>;

  void operator()(Backward<T, Device> pass, const Gradient& gradient) const {
    if (of_x != nullptr || of_weight != nullptr) {
      const Gradient weight_terms{pass.temporary(x.shape)};
      const Accumulation sum = of_x != nullptr ? pass.accumulate_in(*of_x) : pass.accumulate_in_temporary(x.shape);
      const auto rows = pass.template saved<X>(x);
      Operand targets[] = {sum.target, weight_terms.tensor};
      run(pass.evaluation, {targets, 2},
          make_node<Pack<T, T>>("backward", op, rows.extents, rows, pass.elements(gradient),
                                pass.template saved<W>(weight), pass.elements(sum.previous)));
      pass.give(of_weight, weight_terms);
    }
    pass.give(of_bias, gradient);
  }

  NormPullback<Centres> op;
  History<Device>* of_x;
  History<Device>* of_weight;
  History<Device>* of_bias;
  Operand x;
  Operand weight;
};

template <bool Centres, class X, class W, class Device>
[[gnu::noinline]] History<Device>* norm_entry(Recording<Device>& recording, double eps, const TrackedOperand<Device>& x,
                                              const TrackedOperand<Device>& weight, History<Device>* bias) {
  const char* const name = Centres ? LayerNorm::name : RmsNorm::name;
  History<Device>* entry = recording.new_entry(x.shape(), {x.history, weight.history, bias});
  if (entry == nullptr) return nullptr;
  entry->set_rule(NormRule<Centres, X, W, Device>{
      {eps}, x.history, weight.history, bias, x.saved_in(*entry, name), weight.saved_in(*entry, name)});
  return entry;
}

template <>
struct Derivative<LayerNorm> {
  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    const auto x = recording.store(at<0>(node.children));
    const auto weight = recording.store(at<1>(node.children));
    const auto bias = recording.record(at<2>(node.children));
    return recorded(with_children(node, x.value, weight.value, bias.value),
                    norm_entry<true, ValueOf<ChildOf<0, N>>, ValueOf<ChildOf<1, N>>, Device>(recording, node.op.eps, x,
                                                                                             weight, bias.history));
  }
};

template <>
struct Derivative<RmsNorm> {
  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    const auto x = recording.store(at<0>(node.children));
    const auto weight = recording.store(at<1>(node.children));
    return recorded(with_children(node, x.value, weight.value),
                    norm_entry<false, ValueOf<ChildOf<0, N>>, ValueOf<ChildOf<1, N>>, Device>(recording, node.op.eps, x,
                                                                                              weight, nullptr));
  }
};

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
