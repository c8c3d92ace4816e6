#pragma once

#include "sinter/autograd/product_rules.hpp"
#include "sinter/stages/attention.hpp"

// Attention is recorded as two products with a softmax between them. A hidden key has weight 0, which already stops its
// gradient. With 16-bit operands, all of that runs in float.

namespace sinter::detail {

/// Computes the weights into `scores`, and returns the entry of their product with the values, of this shape.
/// The operands are the queries, the keys and the values. Only a weighing with a mask reads `mask`.
template <class T, class Device>
[[gnu::noinline]] History<Device>* attention_entry(Recording<Device>& recording, const TrackedOperand<Device>* operands,
                                                   const Operand* mask, TrackedOperand<Device> scores,
                                                   Weighing<Device> weighing, bool is_causal, Dims shape) {
  const char* const name = "attention";
  const TrackedOperand<Device>& queries = operands[0];
  const TrackedOperand<Device> keys = transposed<T>(recording, operands[1]);
  const double scale = attention_scale(queries.operand.shape[last_axis]);
  Evaluation<Device> evaluation(recording.device());
  multiply_into<T>(evaluation, scores.operand, queries.operand, keys.operand, scale);
  weigh_scores(evaluation, weighing, scores.operand, scores.operand, is_causal, mask);

  History<Device>* const of_scores = product_entry<T>(recording, name, queries, keys, scale, scores.shape());
  const TrackedOperand<Device>* const read[] = {nullptr, &scores};
  scores.history =
      formula_entry<Softmax, T, Device, 1, the_result, T>(recording, name, {}, scores.shape(), &of_scores, read);
  return product_entry<T>(recording, name, scores, operands[2], 1, shape);
}

template <bool MayBeCausal>
struct Derivative<Attention<MayBeCausal>> {
  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    using T = ValueOf<N>;
    const auto widened = [&](const auto& operand) {
      const auto stored = recording.store(operand);
      return recorded(recording.value_of(with_element<T>(stored.value)), stored.history);
    };
    const auto queries = widened(at<0>(node.children));
    const auto keys = widened(at<1>(node.children));
    const auto values = widened(at<2>(node.children));
    const TrackedOperand<Device> operands[] = {queries, keys, values};
    Operand mask;
    if constexpr (N::arity == 4) mask = operand_of(recording.store(at<3>(node.children)).value);

    Shape<N::rank> shape = node.extents;
    shape.values[N::rank - 1] = values.value.shape()[-2];
    const auto weights = recorded<LeafOf<N>, Device>(recording.template allocate<T>("attention", shape), nullptr);
    History<Device>* entry = attention_entry<T, Device>(recording, operands, &mask, weights, weighing_of<T, N>,
                                                        node.op.causal, node.extents.dims());
    return recorded(sinter::matmul(weights.value, values.value), entry);
  }
};

}  // namespace sinter::detail
