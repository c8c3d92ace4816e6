#pragma once

#include "sinter/lower/bind.hpp"

namespace sinter::detail {

/// Undoes a view of shape `shape` on a target, so that its source can be written there. The map is null for a reshape.
/// False where the target is wider than the view, or no strides can express it.
[[gnu::noinline]] inline bool undo_view(Operand& target, const AxisMap* map, Dims shape, Dims source_shape) {
  if (target.shape != full_shape(shape)) return false;
  if (map == nullptr) return try_reshape(target, shape, source_shape);
  remap(target, inverse(*map, shape.rank), shape.rank, source_shape);
  return true;
}

template <>
struct Lowering<IntoView> {
  template <class E>
  static constexpr int stage_count() {
    return StageCount<ChildOf<0, E>>::value;
  }

  template <class Device, class E>
  static void run(Evaluation<Device>& evaluation, OperandList targets, const E& root) {
    const auto& source = at<0>(root.children);
    if (undo_view(targets[0], map_of(root.op), root.extents.dims(), source.extents.dims())) {
      return detail::run(evaluation, targets, source);
    }
    Operand value;
    store(evaluation, root, value);
    evaluation.copy(targets[0], value, "copy, as no strides express the view");
  }
};

}  // namespace sinter::detail
