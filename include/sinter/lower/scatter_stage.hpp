#pragma once

#include "sinter/lower/evaluator.hpp"
#include "sinter/ops/indexing.hpp"

namespace sinter::detail {

/// The operands of a scatter stage: the values, the indices, and the target as a gather would read it.
struct ScatterOperands {
  template <class Device>
  [[gnu::noinline]] ScatterOperands(Evaluation<Device>& evaluation, const GatherLayout& layout, const Operand& target,
                                    const Operand& indices, const Operand& values)
      : all{values, indices, target} {
    if (overlap(values, target))
      all[0] = evaluation.compacted(values, values.shape, "copy, as the values overlap the target");
    if (overlap(indices, target))
      all[1] = evaluation.compacted(indices, indices.shape, "copy, as the indices overlap the target");
    align_gather(all[1], layout.index_rank, all[2], layout.source_rank, layout.axis, layout.along);
    all[2].counts_from_end = layout.counts_from_end;
  }

  /// Takes each value from the same indexed place in another tensor.
  void pick_values_from(const ScatterOperands& other) {
    all[0] = other.all[2];
    all[0].source = Source::memory;
  }

  Operand all[3];
};

template <class From, class To, bool Adds, class Device>
void launch_scatter(Evaluation<Device>& evaluation, ScatterOperands operands, Operand target, Dims shape) {
  Stage<Device> stage({"scatter"}, &Stages<Device>::template scatter<From, To, Adds>, nullptr, {operands.all, 3},
                      {&target, 1});
  stage.shape = full_shape(shape);
  evaluation.launch(stage);
}

/// Adds values of type V, which broadcast to `shape`, to the elements of `target` that a gather would read, in place.
template <class T, class V, class Device>
[[gnu::noinline]] void scatter_add(Evaluation<Device>& evaluation, const GatherLayout& layout, const Operand& target,
                                   const Operand& indices, const Operand& values, Dims shape) {
  ScatterOperands to_target(evaluation, layout, target, indices, values);
  Stages<Device>::check_indices("index_add", to_target.all[1], to_target.all[2]);
  if (element_count(shape) == 0) return;
  if constexpr (Half<T>) {
    // The sums are float. They lie as the target does, but only the indexed ones are ever touched.
    const Operand sums = evaluation.temporary(target.shape, sizeof(float));
    ScatterOperands to_sums(evaluation, layout, sums, indices, values);
    ScatterOperands fetching = to_sums;
    fetching.pick_values_from(to_target);
    to_target.pick_values_from(to_sums);
    launch_scatter<T, float, false>(evaluation, fetching, sums, shape);
    launch_scatter<V, float, true>(evaluation, to_sums, sums, shape);
    launch_scatter<float, T, false>(evaluation, to_target, target, shape);
  } else {
    launch_scatter<T, T, true>(evaluation, to_target, target, shape);
  }
}

template <class Device>
struct Scatter {
  /// Op is the Gather that would read the elements.
  template <class Op, class X, class I, class V>
  static X index_add(const X& target, const I& indices, const V& values) {
    static_assert(is_tensor<X>, "sinter: index_add writes in place, so its target must be a tensor; use eval first");
    return add<Op>(target, indices, assignable("index_add", target, values));
  }

  /// The same for a bare node, which may be the float of a 16-bit value.
  template <class Op, class X, class I, class N>
  static X add(const X& target, const I& indices, const N& addends) {
    common_device("index_add", target.device(), indices.device(), addends.device());
    const auto shape = Op::result_shape("index_add", target.shape(), indices.shape());
    if (!broadcasts_to(addends.shape().dims(), shape.dims())) {
      fail<ShapeError>({"index_add: the values must broadcast to what take would give: ", addends.shape().dims(),
                        " to ", shape.dims()});
    }
    const Operand written = operand_of(target);
    check_target("index_add", written, X::rank, {nullptr, 0});
    Evaluation<Device> evaluation(target.device());
    Operand stored_indices;
    Operand stored_values;
    using V = std::conditional_t<N::kind == Kind::constant, Computed<ValueOf<N>>, UnroundedElement<N>>;
    store(evaluation, unrounded(as_node(indices)), stored_indices);
    store(evaluation, with_element<V>(addends), stored_values);
    scatter_add<ValueOf<X>, V>(evaluation, gather_layout<Op, X::rank, I::rank>, written, stored_indices, stored_values,
                               shape.dims());
    target.storage()->count_write();
    return target;
  }
};

}  // namespace sinter::detail
