#pragma once

#include "sinter/lower/bind.hpp"
#include "sinter/ops/rope.hpp"

namespace sinter::detail {

/// A rotary embedding takes no stage of its own. It is a map over x, the partners of x's elements, the positions and
/// the column. Only x has to be in memory, since it is read at two places.
template <>
struct Binding<Rope> {
  template <class N>
  static constexpr int count_cuts() {
    return StoringCount<ChildOf<0, N>>::value + CutCount<ChildOf<1, N>>::value;
  }

  template <class Device, class N>
  static auto bind(Binder<Device>& binder, const N& node) {
    using Stored = ValueOf<ChildOf<0, N>>;
    Operand& x = *binder.next++;
    store(binder.evaluation, at<0>(node.children), x);
    const Index width = node.extents.values[N::rank - 1];
    bind_partners(binder.next, x, width, node.op.rotation.distance);
    binder.next += Partners<Stored>::slots;
    const auto positions = detail::bind(binder, at<1>(node.children));
    set_columns(*binder.next++, width);
    return applied<Computed<Stored>>(node.op.rotation, Input<Stored>{}, Partners<Stored>{}, positions, Positions{});
  }
};

}  // namespace sinter::detail
