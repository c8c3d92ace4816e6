#pragma once

#include "sinter/lower/run.hpp"
#include "sinter/ops/concat.hpp"

namespace sinter::detail {

/// Whether running a node could fail on an index, or read what is in the target. Throws for a stale operand.
template <class N>
bool could_spoil(const Operand& target, const N& node) {
  bool risk = N::kind == Kind::gather;
  if constexpr (N::kind == Kind::leaf) {
    Operand operand;
    set_leaf(operand, node);
    risk = overlap(operand, target);
  }
  for_each_child(node, [&](const auto& child) { risk |= could_spoil(target, child); });
  return risk;
}

/// Each part runs into its own piece of the target, so the joining itself takes no stage.
template <int Axis>
struct Lowering<Concat<Axis>> {
  template <class E>
  static constexpr int stage_count() {
    return over_children<StageCount, void, E>;
  }

  template <class Device, class E>
  static void run(Evaluation<Device>& evaluation, OperandList targets, const E& root) {
    const Operand& target = targets[0];
    const FullShape shape = full_shape(root.extents.dims());
    const bool detour = target.shape != shape || (evaluation.must_protect(target) && could_spoil(target, root));
    const Operand whole = detour ? evaluation.temporary(shape, target.element_size) : target;
    Index begin = 0;
    for_each_child(root, [&](const auto& part) {
      const Index size = part.extents.values[Axis];
      Operand piece = narrowed(whole, max_rank - E::rank + Axis, begin, size);
      begin += size;
      detail::run(evaluation, {&piece, 1}, part);
    });
    if (detour) evaluation.copy(target, whole, "copy, to write the target only at the end");
  }
};

}  // namespace sinter::detail
