#pragma once

#include "sinter/autograd/recording.hpp"

// The gradient of an operation that states it as a formula:
//
//   static constexpr unsigned reads[]
//       For each operand, what its gradient reads: a bit for each operand, or the_result. What is not read is not
//       saved, and is passed as a number.
//   template <int I> auto pullback(gradient, result, operands...) const
//       The gradient of operand I, as an expression.
//
// The arguments have all eight axes, so the formula must count axes from the end. In place of 16-bit elements it gets
// float.

namespace sinter::detail {

/// What the derivatives of a node read: a bit for each operand, and the_result.
template <class N>
constexpr unsigned read_by_derivatives() {
  using Op = typename N::op_type;
  if constexpr (requires { Op::reads; }) {
    return []<int... I>(Ints<I...>) {
      return ((passes_gradient<ChildOf<I, N>> ? Op::reads[I] : 0U) | ...);
    }(CountTo<N::arity>{});
  } else {
    return ~the_result;
  }
}

template <unsigned Bits, int I>
inline constexpr bool has_bit = (Bits >> I & 1U) != 0;

/// The operands with a bit in Passing may want a gradient. Ts are the element types of all operands.
template <class Op, class T, class Device, unsigned Passing, unsigned Read, class... Ts>
struct FormulaRule {
  static constexpr int arity = sizeof...(Ts);

  void operator()(Backward<T, Device> pass, const Gradient& gradient) const {
    pass_back(pass, gradient, CountTo<arity>{});
  }

  template <int... I>
  void pass_back(Backward<T, Device> pass, const Gradient& gradient, Ints<I...> all) const {
    (pass_to<I>(pass, gradient, all), ...);
  }

  template <int Which, int... I>
  void pass_to(Backward<T, Device> pass, [[maybe_unused]] const Gradient& gradient, Ints<I...> /*operands*/) const {
    if constexpr (has_bit<Passing, Which>) {
      if (inputs[Which] == nullptr) return;
      const auto contribution = op.template pullback<Which>(pass.elements(gradient), read<T, the_result>(pass, result),
                                                            read<Ts, 1U << I>(pass, operands[I])...);
      const FullShape shape = full_shape(contribution.shape().dims());
      const bool is_broadcast = shape != inputs[Which]->shape;
      const Accumulation sum = is_broadcast ? pass.accumulate_in_temporary(shape) : pass.accumulate_in(*inputs[Which]);
      pass.add(sum, contribution);
      if (is_broadcast) pass.give(inputs[Which], {sum.target});
    }
  }

  template <class U, unsigned Bit>
  static auto read([[maybe_unused]] Backward<T, Device> pass, [[maybe_unused]] const Operand& value) {
    if constexpr ((Read & Bit) == 0) {
      return Constant<Computed<U>>{};
    } else if constexpr (Half<U>) {
      return retyped<float>(pass.template saved<U>(value));
    } else {
      return pass.template saved<U>(value);
    }
  }

  Op op;
  History<Device>* inputs[arity];
  Operand result;
  Operand operands[arity];
};

/// The entry of such an operation. `values` holds its operands and then its result; those that are not read are null.
template <class Op, class T, class Device, unsigned Passing, unsigned Read, class... Ts>
[[gnu::noinline]] History<Device>* formula_entry(Recording<Device>& recording, const char* operation, Op op, Dims shape,
                                                 History<Device>* const* inputs,
                                                 const TrackedOperand<Device>* const* values) {
  constexpr int arity = sizeof...(Ts);
  FormulaRule<Op, T, Device, Passing, Read, Ts...> rule{op, {}, {}, {}};
  Entry* entries[arity];
  for (int i = 0; i < arity; ++i) entries[i] = rule.inputs[i] = inputs[i];
  History<Device>* entry = recording.new_entry(shape, entries, arity);
  if (entry == nullptr) return nullptr;
  for (int i = 0; i <= arity; ++i) {
    if (values[i] != nullptr) (i < arity ? rule.operands[i] : rule.result) = values[i]->saved_in(*entry, operation);
  }
  entry->set_rule(rule);
  return entry;
}

template <class Op>
struct Derivative {
  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    static_assert(
        requires { Op::reads; },
        "sinter: a gradient must pass this operation, but it has none; give it `reads` and `pullback`, "
        "specialise Derivative for it, or pass detach(x)");
    return record(recording, node, CountTo<N::arity>{});
  }

 private:
  /// The value as a TrackedOperand if it is read, and otherwise nothing.
  template <bool IsRead, class Device>
  struct IfRead {
    explicit IfRead(const auto& /*recorded*/) {}
    static const TrackedOperand<Device>* get() { return nullptr; }
  };
  template <class Device>
  struct IfRead<true, Device> : TrackedOperand<Device> {
    using TrackedOperand<Device>::TrackedOperand;
    const TrackedOperand<Device>* get() const { return this; }
  };

  template <class Device, class N, int... I>
  static auto record(Recording<Device>& recording, const N& node, Ints<I...> /*operands*/) {
    constexpr unsigned read = read_by_derivatives<N>();
    constexpr unsigned passing = ((passes_gradient<ChildOf<I, N>> ? 1U << I : 0U) | ...);
    constexpr bool keeps_result = (read & the_result) != 0;
    const Pack<decltype(record_operand<has_bit<read, I>>(recording, at<I>(node.children)))...> parts{
        {{record_operand<has_bit<read, I>>(recording, at<I>(node.children))}...}};
    const auto lazy = with_children(node, at<I>(parts).value...);
    auto result = [&] {
      if constexpr (keeps_result) {
        return recorded<LeafOf<N>, Device>(recording.value_of(lazy), nullptr);
      } else {
        return Recorded<std::remove_const_t<decltype(lazy)>, Device>{lazy, nullptr};
      }
    }();
    History<Device>* const inputs[] = {at<I>(parts).history...};
    result.history = formula_entry<Op, ValueOf<N>, Device, passing, read, ValueOf<ChildOf<I, N>>...>(
        recording, name_of<Op>, node.op, node.extents.dims(), inputs,
        std::initializer_list<const TrackedOperand<Device>*>{IfRead<has_bit<read, I>, Device>(at<I>(parts)).get()...,
                                                             IfRead<keeps_result, Device>(result).get()}
            .begin());
    return result;
  }
};

}  // namespace sinter::detail
