#pragma once

#include <bit>
#include <cstdint>

#include "sinter/lower/bind.hpp"
#include "sinter/ops/shifts.hpp"

// pad and roll take no stage of their own. Shifting a map is mapping its shifted operands, so the shifts are handed
// down to the leaves, and collect there: one for each axis. A leaf reads its nearest element in place of padding, and a
// map over it then puts the value there.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail {

/// A shift on its way down to the leaves.
struct PendingShift {
  /// One of the eight.
  int axis;
  bool wraps;
  /// Of the axis, before and after the shift.
  Index length;
  Index size;
  /// Not negative if it wraps.
  Index before;
  /// The one above it, or null.
  const PendingShift* outer;
};

/// Sets an operand to the index in the source of each element of the result.
[[gnu::noinline]] inline void set_source_indices(Operand& operand, const PendingShift& shift) {
  FullShape shape = single_element;
  shape[shift.axis] = shift.size;
  set_operand(operand, Source::positions, sizeof(Index), nullptr, nullptr, shape.dims(), single_element.values);
  operand.origin = -shift.before;
}

/// Fills the slots of a Shifted leaf, whose source is in the last of them.
template <class Device>
[[gnu::noinline]] void bind_shifted(Evaluation<Device>& evaluation, Operand* slots, int count,
                                    const PendingShift* shift) {
  Operand& source = slots[count];
  // Where all is padding, a kernel still needs an element to read and ignore.
  if (source.shape.count() == 0) source = evaluation.temporary(single_element, source.element_size);
  Index reach = 0;
  for (Operand* indices = slots; shift != nullptr; ++indices, shift = shift->outer) {
    const Index stride = source.strides[shift->axis];
    set_source_indices(*indices, *shift);
    indices->length = larger(shift->length, 1);
    indices->gather_stride = stride;
    indices->counts_from_end = shift->wraps;
    if (stride == 0) continue;
    source = narrowed(source, shift->axis, -shift->before, shift->size);
    if (!shift->wraps) continue;
    reach += magnitude(shift->length * stride);
    source.gather_stride = common_divisor(source.gather_stride, magnitude(shift->length * stride));
  }
  source.source = Source::gathered;
  source.shift_count = static_cast<std::uint8_t>(count);
  source.length = reach > 0 ? reach / source.gather_stride + 1 : 1;
}

template <class T>
struct FillPadding {
  static constexpr const char* name = "pad";
  static constexpr bool ends_in_product = false;
  SINTER_FN T operator()(T x, Index index) const { return math::select((index >= 0) & (index < length), x, value); }
  Index length;
  T value;
};

/// Binds the nodes under some shifts. Axes has a bit for each of those, with bit 0 for the last axis.
template <unsigned Axes>
struct UnderShifts {
  /// The stages that run first for a node.
  template <class N>
  struct Cuts;

  /// The stages that run first if the shifts are handed on to the operands of a node. -1 where they cannot be.
  template <class N>
  static constexpr int count_cuts_inside() {
    if constexpr (N::kind == Kind::map) {
      return []<int... I>(Ints<I...>) { return (0 + ... + Cuts<ChildOf<I, N>>::value); }(CountTo<N::arity>{});
    } else if constexpr (requires { Binding<typename N::op_type>::axis_bit; }) {
      using Inner = Binding<typename N::op_type>;
      return (Axes & Inner::axis_bit) == 0 ? Inner::template count_cuts<N, Axes>() : -1;
    } else {
      return N::kind == Kind::constant ? 0 : -1;
    }
  }

  /// Whether that takes fewer stages than storing the node.
  template <class N>
  static constexpr bool enters() {
    if constexpr (N::kind == Kind::constant) {
      return true;
    } else {
      return count_cuts_inside<N>() >= 0 && count_cuts_inside<N>() < StoringCount<N>::value;
    }
  }

  template <class N>
  struct Cuts : std::conditional_t<enters<N>(), std::integral_constant<int, count_cuts_inside<N>()>, StoringCount<N>> {
  };

  template <class Device, class N>
  static auto bind(Binder<Device>& binder, const N& node, [[maybe_unused]] const PendingShift* shifts) {
    if constexpr (!enters<N>()) {
      constexpr int count = std::popcount(Axes);
      Operand* const slots = std::exchange(binder.next, binder.next + count + 1);
      store(binder.evaluation, node, slots[count]);
      bind_shifted(binder.evaluation, slots, count, shifts);
      return Shifted<ValueOf<N>, count>{};
    } else if constexpr (N::kind == Kind::constant) {
      return detail::bind(binder, node);
    } else if constexpr (N::kind == Kind::map) {
      return bind_operands(binder, node, shifts, CountTo<N::arity>{});
    } else {
      return Binding<typename N::op_type>::template bind<Axes>(binder, node, shifts);
    }
  }

  template <class Device, class N, int... I>
  static auto bind_operands(Binder<Device>& binder, const N& node, const PendingShift* shifts, Ints<I...> /*all*/) {
    return Applied<N, decltype(bind(binder, at<I>(node.children), shifts))...>{
        node.op, {{{bind(binder, at<I>(node.children), shifts)}...}}};
  }
};

template <class T, int Axis, bool Wraps>
struct Binding<Shift<T, Axis, Wraps>> {
  static constexpr unsigned axis_bit = 1U << (-1 - Axis);

  template <unsigned OuterAxes>
  using Under = UnderShifts<(OuterAxes | axis_bit)>;

  template <class N, unsigned OuterAxes = 0>
  static constexpr int count_cuts() {
    return Under<OuterAxes>::template Cuts<ChildOf<0, N>>::value;
  }

  template <unsigned OuterAxes = 0, class Device, class N>
  static auto bind(Binder<Device>& binder, const N& node, const PendingShift* outer = nullptr) {
    const Index length = at<0>(node.children).extents.values[N::rank + Axis];
    const Index before = Wraps && node.op.before < 0 ? node.op.before + length : node.op.before;
    const PendingShift shift{max_rank + Axis, Wraps, length, node.extents.values[N::rank + Axis], before, outer};
    const auto tree = Under<OuterAxes>::bind(binder, at<0>(node.children), &shift);
    if constexpr (Wraps) {
      return tree;
    } else {
      set_source_indices(*binder.next++, shift);
      return applied<T>(FillPadding<T>{length, node.op.value}, tree, Positions{});
    }
  }
};

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
