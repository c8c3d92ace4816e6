#pragma once

#include "sinter/lower/eval.hpp"
#include "sinter/ops/factories.hpp"
#include "sinter/ops/indexing.hpp"
#include "sinter/ops/selection.hpp"

// index_copy runs as a node over its values and its indices, so that the values are lowered as any operand is. Each
// back end has the kernel, in its index_copy.hpp.

namespace sinter::detail {

/// Its shape is what `take` would give. Unlike other nodes it runs into a target of another shape, the indexed one.
template <int Axis>
struct IndexCopy : Gather<Axis, false> {
  static constexpr Kind kind = Kind::staged;
  static constexpr const char* name = "index_copy";
  static constexpr bool rounds_operands = true;

  template <class E>
  static constexpr const GatherLayout& layout_in() {
    constexpr int index_rank = ChildOf<1, E>::rank;
    return gather_layout<IndexCopy, E::rank + 1 - index_rank, index_rank>;
  }
};

template <int Axis>
struct Lowering<IndexCopy<Axis>> {
  template <class E>
  static constexpr int stage_count() {
    return 1 + over_children<StoringCount, void, E>;
  }
};

template <class Device>
struct IndexCopier {
  template <int Axis, class X, class I, class V>
  static X in_place(const X& target, const I& indices, const V& values) {
    static_assert(is_tensor<X>, "sinter: index_copy writes in place, so its target must be a tensor; use eval first");
    const auto& source = assignable("index_copy", target, values);
    common_device("index_copy", target.device(), indices.device());
    const auto shape = picked_shape<Axis>(target, indices, source);
    const auto node = make_node<ValueOf<X>>("index_copy", IndexCopy<Axis>{}, shape, source, as_node(indices));
    Operand written = operand_of(target);
    check_target("index_copy", written, X::rank, {nullptr, 0});
    Evaluation<Device> evaluation(target.device());
    evaluation.protect(written.storage);
    run_whole<Device, NodeOf<decltype(node)>>(evaluation, {&written, 1}, &node);
    target.storage()->count_write();
    return target;
  }

  /// Leaves the target as it is, and gives a new Variable. Each place along the axis takes from the last index that
  /// names it, if any does, so a value that was overwritten gets no gradient.
  template <int Axis, class X, class I, class V>
  static auto tracked(const X& target, const I& indices, const V& values) {
    const auto picks = plain_value(indices);
    const auto writers = sinter::eval(sinter::full<Index>({target.shape()[Axis]}, -1, target.device()));
    in_place<0>(writers, picks, positions(picks.shape(), row_major_strides(picks.shape()), picks.device()));
    Shape<X::rank - Axis> along_axis;
    for (int axis = 0; axis < X::rank - Axis; ++axis) along_axis.values[axis] = axis == 0 ? writers.numel() : 1;
    const auto is_written = sinter::reshape(writers, along_axis) >= 0;
    const auto before = track(target);
    if constexpr (Number<V>) {
      return sinter::eval(sinter::where(is_written, values, before));
    } else {
      const auto each = sinter::broadcast_to(values, picked_shape<Axis>(target, picks, values));
      using Result = Variable<ValueOf<X>, X::rank, PlaceOf<X, V>>;
      if (picks.numel() == 0) return Result(sinter::clone(before));
      Shape<X::rank> listed = target.shape();
      listed.values[Axis] = picks.numel();
      return Result(sinter::where(is_written, sinter::take<Axis>(sinter::reshape(each, listed), writers), before));
    }
  }

 private:
  template <int Axis, class X, class I, class V>
  static auto picked_shape(const X& target, const I& indices, const V& values) {
    const auto shape = IndexCopy<Axis>::result_shape("index_copy", target.shape(), indices.shape());
    if (!broadcasts_to(values.shape().dims(), shape.dims())) {
      fail<ShapeError>({"index_copy: the values must broadcast to what take would give: ", values.shape().dims(),
                        " to ", shape.dims()});
    }
    return shape;
  }
};

}  // namespace sinter::detail
