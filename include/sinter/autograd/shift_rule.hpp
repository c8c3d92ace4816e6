#pragma once

#include "sinter/autograd/layout_rules.hpp"
#include "sinter/stages/shifts.hpp"

namespace sinter::detail {

/// The gradient is shifted back: a roll the other way, or a pad that cuts off what was added and adds zeros for what
/// was cut off.
template <class T, int Axis, bool Wraps>
struct Derivative<Shift<T, Axis, Wraps>> {
  template <class Device>
  struct Rule {
    void operator()(Backward<T, Device> pass, const Gradient& gradient) const {
      pass.add(pass.accumulate_in(*input), shifted(shift.undone(), pass.elements(gradient)));
    }

    History<Device>* input;
    Shift<T, Axis, Wraps> shift;
  };

  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    const auto x = recording.record(at<0>(node.children));
    History<Device>* entry = recording.new_entry(node.extents.dims(), {x.history});
    if (entry != nullptr) entry->set_rule(Rule<Device>{x.history, node.op});
    return recorded(with_children(node, x.value), entry);
  }
};

}  // namespace sinter::detail
