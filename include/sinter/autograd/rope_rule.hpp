#pragma once

#include "sinter/autograd/layout_rules.hpp"
#include "sinter/stages/rope.hpp"

namespace sinter::detail {

/// A rotation keeps lengths, so its gradient is the opposite rotation. I is the type of the positions.
template <class T, class I, class Device>
struct RopeRule {
  void operator()(Backward<T, Device> pass, const Gradient& gradient) const {
    const Operand turned = pass.in_memory(gradient);
    const Wide<T, Device> elements = pass.wide(turned);
    pass.add(pass.accumulate_in(*input), make_node<T>(Rope::name, Rope{rotation.undone()}, elements.extents, elements,
                                                      pass.template saved<I>(positions)));
  }

  History<Device>* input;
  Operand positions;
  Rotation rotation;
};

template <>
struct Derivative<Rope> {
  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    const auto x = recording.record(at<0>(node.children));
    const auto positions = recording.store(at<1>(node.children));
    History<Device>* entry = recording.new_entry(node.extents.dims(), {x.history});
    if (entry != nullptr) {
      entry->set_rule(RopeRule<Computed<ValueOf<N>>, ValueOf<ChildOf<1, N>>, Device>{
          x.history, TrackedOperand<Device>(positions).saved_in(*entry, Rope::name), node.op.rotation});
    }
    return recorded(with_children(node, x.value, positions.value), entry);
  }
};

}  // namespace sinter::detail
