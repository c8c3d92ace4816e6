#pragma once

#include "sinter/lower/evaluator.hpp"
#include "sinter/ops/indexing.hpp"

namespace sinter::detail {

/// Adds values, which broadcast to `shape`, to the elements of `target` that a gather would read, in place.
template <class T, class Device>
[[gnu::noinline]] void scatter_add(Evaluation<Device>& evaluation, const GatherLayout& layout, Operand target,
                                   const Operand& indices, const Operand& values, Dims shape) {
  Operand operands[] = {values, indices, target};
  if (overlap(values, target))
    operands[0] = evaluation.compacted(values, values.shape, "copy, as the values overlap the target");
  if (overlap(indices, target))
    operands[1] = evaluation.compacted(indices, indices.shape, "copy, as the indices overlap the target");
  align_gather(operands[1], layout.index_rank, operands[2], layout.source_rank, layout.axis, layout.along);
  operands[2].counts_from_end = layout.counts_from_end;
  Stages<Device>::check_indices("index_add", operands[1], operands[2]);
  if (element_count(shape) == 0) return;
  Stage<Device> stage({"scatter"}, &Stages<Device>::template scatter<T>, nullptr, {operands, 3}, {&target, 1});
  stage.shape = full_shape(shape);
  evaluation.launch(stage);
}

template <class Device>
struct Scatter {
  /// Op is the Gather that would read the elements.
  template <class Op, class X, class I, class V>
  static X index_add(const X& target, const I& indices, const V& values) {
    static_assert(is_tensor<X>, "sinter: index_add writes in place, so its target must be a tensor; use eval first");
    common_device("index_add", target.device(), indices.device());
    const auto shape = Op::result_shape("index_add", target.shape(), indices.shape());
    const auto& addends = assignable("index_add", target, values);
    if (!broadcasts_to(addends.shape().dims(), shape.dims())) {
      fail<ShapeError>({"index_add: the values must broadcast to what take would give: ", addends.shape().dims(),
                        " to ", shape.dims()});
    }
    const Operand written = operand_of(target);
    check_target("index_add", written, X::rank, {nullptr, 0});
    Evaluation<Device> evaluation(target.device());
    Operand stored_indices;
    Operand stored_values;
    store(evaluation, as_node(indices), stored_indices);
    store(evaluation, addends, stored_values);
    scatter_add<ValueOf<X>>(evaluation, gather_layout<Op, X::rank, I::rank>, written, stored_indices, stored_values,
                            shape.dims());
    target.storage()->count_write();
    return target;
  }
};

}  // namespace sinter::detail
