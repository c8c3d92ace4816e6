#pragma once

#include "sinter/lower/bind.hpp"

namespace sinter::detail {

template <>
struct Lowering<AsMap> {
  template <class E>
  static constexpr int stage_count() {
    return 1 + CutCount<E>::value;
  }

  template <class Device, class E>
  static void run(Evaluation<Device>& evaluation, OperandList targets, const E& root) {
    using Tree = TreeOf<Device, E>;
    Operand operands[Tree::slots == 0 ? 1 : Tree::slots];
    Binder<Device> binder{evaluation, operands};
    const Tree tree = detail::bind(binder, root);
    Stage<Device> stage({"map", &Tree::formula}, &Stages<Device>::template map<Tree, AsPack<ValueOf<E>>>, &tree,
                        {operands, Tree::slots}, targets);
    evaluation.run(stage);
  }
};

}  // namespace sinter::detail
