#pragma once

// The input of a layer in a chain. As a rule it has been evaluated when the layer was called. Only where the layer's
// product will take in all of its work is that put off, so either way it adds no stage to what reads it.

#include "sinter/expr/expression.hpp"
#include "sinter/lower/lowering.hpp"

namespace sinter::detail {

/// It stands only as the left operand of a product.
struct Deferred {
  static constexpr Kind kind = Kind::staged;
  static constexpr bool rounds_operands = true;
  static constexpr bool stands_for_leaf = true;
  static constexpr int reference_count = 1;

  bool is_evaluated() const { return references[0] != nullptr; }

  /// The row-major value, or null.
  Storage* references[1];
};

template <>
struct Lowering<Deferred> {
  template <class E>
  static constexpr int stage_count() {
    return 0;
  }
};

template <class N>
using DeferredNode = Node<Deferred, ValueOf<N>, N::rank, DeviceOf<N>, N>;

/// Makes a node that will never run hold this storage in place of its own, which may then be written or freed.
template <class N>
void hold_instead([[maybe_unused]] N& node, [[maybe_unused]] Storage* storage) {
  if constexpr (N::kind == Kind::leaf) {
    node.storage = storage;
    node.write_count = storage->write_count();
  } else if constexpr (N::kind != Kind::constant) {
    if constexpr (NodeWith<N, Deferred>) node.op.references[0] = storage;
    [&]<int... I>(Ints<I...>) { (hold_instead(at<I>(node.children), storage), ...); }(CountTo<N::arity>{});
  }
}

/// `value` is a new tensor that x has been evaluated into, or null.
template <class X>
auto deferred(const X& x, Storage* value) {
  DeferredNode<NodeOf<X>> node({}, x.shape(), x.device(), as_node(x));
  if (value != nullptr) hold_instead(node, value);
  return Expression(node);
}

}  // namespace sinter::detail
