#pragma once

#include "sinter/autograd/product_rules.hpp"
#include "sinter/stages/convolution.hpp"

// The gradient of one part of a convolution is the product that gives that part, with the result's gradient in place of
// the result. Its map adds what the gradient held before. 16-bit factors are widened, as for matmul.

namespace sinter::detail {

/// The factors have elements of type X, or are the float tensors that were cast to it.
template <ConvolutionPart Result, class X, class Device>
struct ConvolutionRule {
  using T = Computed<X>;

  void operator()(Backward<T, Device> pass, const Gradient& gradient) const {
    const Operand of_result = pass.in_memory(gradient);
    pass_to<0>(pass, of_result);
    pass_to<1>(pass, of_result);
  }

  template <int Factor>
  void pass_to(Backward<T, Device> pass, const Operand& of_result) const {
    if (inputs[Factor] == nullptr) return;
    const Operand other = ProductRule<X, Device>::widened(pass, factors[1 - Factor]);
    const bool is_other_first = factor_of(Result, 1 - Factor) < Result;
    using Op = Convolution<factor_of(Result, Factor)>;
    const auto product =
        make_node<T>("backward", Op{problem}, __builtin_bit_cast(Shape<max_rank>, inputs[Factor]->shape),
                     pass.wide(is_other_first ? other : of_result), pass.wide(is_other_first ? of_result : other));
    Accumulation sum = pass.accumulate_in(*inputs[Factor]);
    Lowering<Op>::run_as_head(pass.evaluation, {&sum.target, 1},
                              map_nodes<T>(Add{}, product, pass.elements(sum.previous)));
  }

  ConvolutionProblem problem;
  History<Device>* inputs[2];
  /// Each is saved only if the other wants a gradient.
  Operand factors[2];
};

template <ConvolutionPart Result, class X, class Device>
[[gnu::noinline]] History<Device>* convolution_entry(Recording<Device>& recording, const ConvolutionProblem& problem,
                                                     const TrackedOperand<Device>& a, const TrackedOperand<Device>& b,
                                                     Dims shape) {
  History<Device>* entry = recording.new_entry(shape, {a.history, b.history});
  if (entry == nullptr) return nullptr;
  if (b.history != nullptr) a.saved_in(*entry, "a convolution");
  if (a.history != nullptr) b.saved_in(*entry, "a convolution");
  entry->set_rule(ConvolutionRule<Result, X, Device>{problem, {a.history, b.history}, {a.operand, b.operand}});
  return entry;
}

template <ConvolutionPart Result>
struct Derivative<Convolution<Result>> {
  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    const auto& left = at<0>(node.children);
    const auto& right = at<1>(node.children);
    const auto a = store_factor(recording, left);
    const auto b = store_factor(recording, right);
    return recorded(with_children(node, factor_value(left, a), factor_value(right, b)),
                    convolution_entry<Result, ValueOf<ChildOf<0, N>>, Device>(recording, node.op.problem, a, b,
                                                                              node.extents.dims()));
  }
};

}  // namespace sinter::detail
