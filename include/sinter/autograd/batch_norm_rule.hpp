#pragma once

#include "sinter/autograd/elementwise_rules.hpp"
#include "sinter/stages/batch_norm.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail {

/// One reduction gives the gradients of the bias and the weight, and with those sums one map gives that of x.
/// X and W are the element types of the input and the weight.
template <class X, class W, class Device>
struct BatchNormRule {
  using C = Computed<X>;

  /// The terms of the gradients of the bias and of the weight.
  struct Terms {
    SINTER_FN Pack<C, C> operator()(C g, C centred, C inverse) const { return pack(g, g * (centred * inverse)); }
  };
  struct KeepSums {
    SINTER_FN Pack<C, C, C, C> operator()(Pack<C, C> sums, C previous_bias, C previous_weight) const {
      return pack(at<0>(sums), at<1>(sums), at<0>(sums) + previous_bias, at<1>(sums) + previous_weight);
    }
  };
  struct Slope {
    static constexpr const char* name = "batch_norm_pullback";
    /// Each element's part in the statistics: 0 where they are the running ones.
    C share;
    SINTER_FN C operator()(C g, C centred, C inverse, C scale, C bias_sum, C weight_sum) const {
      const C through_statistics = share * (bias_sum + centred * inverse * weight_sum);
      return (g - math::select(share != 0, through_statistics, C(0))) * (inverse * scale);
    }
  };

  void operator()(Backward<C, Device> pass, const Gradient& gradient) const {
    const auto accumulate_in = [&](History<Device>* parameter) {
      return parameter != nullptr ? pass.accumulate_in(*parameter) : pass.accumulate_in_temporary(mean.shape);
    };
    const auto g = pass.elements(gradient);
    const auto centred = map_nodes<C>(Subtract{}, pass.template saved<X>(x), pass.wide(mean));
    const Operand bias_sum = pass.temporary(mean.shape);
    const Operand weight_sum = pass.temporary(mean.shape);
    const Accumulation to_bias = accumulate_in(of_bias);
    const Accumulation to_weight = accumulate_in(of_weight);
    reduce_to<SumOfPairs<C>, C, C, C, C>(pass.evaluation, {bias_sum, weight_sum, to_bias.target, to_weight.target},
                                         map_nodes<Pack<C, C>>(Terms{}, g, centred, pass.wide(inverse_deviation)),
                                         KeepSums{}, pass.elements(to_bias.previous),
                                         pass.elements(to_weight.previous));
    if (of_x == nullptr) return;
    const C share =
        is_of_batch && x.shape.count() > 0 ? static_cast<C>(mean.shape.count()) / static_cast<C>(x.shape.count()) : 0;
    pass.add(pass.accumulate_in(*of_x),
             map_nodes<C>(Slope{share}, g, centred, pass.wide(inverse_deviation), pass.template saved<W>(weight),
                          pass.wide(bias_sum), pass.wide(weight_sum)));
  }

  History<Device>* of_x;

  History<Device>* of_weight;
  History<Device>* of_bias;
  Operand x;
  Operand weight;
  Operand mean;
  Operand inverse_deviation;
  bool is_of_batch;
};

template <class X, class W, class Device>
[[gnu::noinline]] History<Device>* batch_norm_entry(Recording<Device>& recording, const TrackedOperand<Device>& x,
                                                    const TrackedOperand<Device>& weight, History<Device>* bias,
                                                    const Operand& mean, const Operand& inverse_deviation,
                                                    bool is_of_batch) {
  History<Device>* entry = recording.new_entry(x.shape(), {x.history, weight.history, bias});
  if (entry == nullptr) return nullptr;
  entry->save(mean.storage);
  entry->save(inverse_deviation.storage);
  entry->set_rule(BatchNormRule<X, W, Device>{x.history, weight.history, bias, x.saved_in(*entry, BatchNormalise::name),
                                              weight.saved_in(*entry, BatchNormalise::name), mean, inverse_deviation,
                                              is_of_batch});
  return entry;
}

template <>
struct Derivative<BatchNormalise> {
  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    const auto x = recording.store(at<0>(node.children));
    const auto& mean = at<1>(node.children);
    const auto& inverse_deviation = at<2>(node.children);
    const auto weight = recording.store(at<3>(node.children));
    const auto bias = recording.store(at<4>(node.children));
    return recorded(
        with_children(node, x.value, mean, inverse_deviation, weight.value, bias.value),
        batch_norm_entry<ValueOf<ChildOf<0, N>>, ValueOf<ChildOf<3, N>>, Device>(
            recording, x, weight, bias.history, operand_of(mean), operand_of(inverse_deviation), node.op.is_of_batch));
  }
};

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
