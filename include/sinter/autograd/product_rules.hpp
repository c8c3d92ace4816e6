#pragma once

#include "sinter/autograd/layout_rules.hpp"
#include "sinter/ops/linear.hpp"

// The derivative of matmul. Each GEMM writes straight into a gradient, adding to it through beta.
//
// The gradient of a 16-bit product is float, and may lie outside the range of its operands. So they are widened to it.

namespace sinter::detail {

/// target = alpha * a @ b + addend, where there is one. The batches of a and b broadcast to the target's.
template <class T, class Device>
[[gnu::noinline]] void multiply_into(Evaluation<Device>& evaluation, const Operand& target, const Operand& a,
                                     const Operand& b, double alpha, const Gradient* addend = nullptr,
                                     bool may_round_operands = false) {
  GemmStage<Device> stage = gemm_stage<T>(evaluation, target.shape.dims(), 0, a.shape[last_axis]);
  stage.a = a;
  stage.b = b;
  stage.alpha = alpha;
  stage.may_round_operands = may_round_operands;
  if (addend != nullptr) stage.addend = {true, addend->factor, addend->tensor};
  stage.run(target);
}

inline bool same_batches(const FullShape& a, const FullShape& b) {
  bool same = true;
  for (int axis = 0; axis < row_axis; ++axis) same &= a[axis] == b[axis];
  return same;
}

/// The rule of `scale * a @ b`, in which a vector is a matrix of one row or column. Both have elements of type X.
template <class X, class Device>
struct ProductRule {
  using T = Computed<X>;

  void operator()(Backward<T, Device> pass, const Gradient& gradient) const {
    const bool is_usable = !gradient.is_uniform && distinct_count(gradient.tensor) == gradient.shape().count();
    const double alpha = is_usable ? scale * gradient.factor : scale;
    Operand g = is_usable ? gradient.tensor : pass.evaluated(gradient);
    pass.evaluation.reshape(g, gradient.shape().dims(), shape.dims());
    if (left != nullptr) add_product(pass, *left, g, widened(pass, b_transposed), alpha);
    if (right == nullptr) return;
    Operand x = widened(pass, a);
    // A matrix that all batches share gets its sum over them from one taller product.
    if (same_batches(right->shape, single_element) && same_batches(a.shape, shape)) {
      fold_batches_into_rows(pass, x);
      fold_batches_into_rows(pass, g);
    }
    swap_last_axes(x);
    add_product(pass, *right, x, g, alpha);
  }

  static Operand widened([[maybe_unused]] Backward<T, Device> pass, const Operand& operand) {
    if constexpr (Half<X>) {
      const Operand copy = pass.temporary(operand.shape);
      Operand target = copy;
      run(pass.evaluation, {&target, 1}, retyped<T>(pass.template saved<X>(operand)));
      return copy;
    } else {
      return operand;
    }
  }

  [[gnu::noinline]] static void fold_batches_into_rows(Backward<T, Device> pass, Operand& x) {
    const Index sizes[] = {element_count({x.shape.values, last_axis}), x.shape[last_axis]};
    pass.evaluation.reshape(x, x.shape.dims(), {sizes, 2});
  }

  [[gnu::noinline]] static void add_product(Backward<T, Device> pass, History<Device>& input, const Operand& x,
                                            const Operand& y, double alpha) {
    FullShape product = input.shape;
    broadcast_into(product.values, row_axis, {x.shape.values, row_axis});
    broadcast_into(product.values, row_axis, {y.shape.values, row_axis});
    if (product != input.shape) {
      const Gradient terms{pass.temporary(product)};
      multiply_into<T>(pass.evaluation, terms.tensor, x, y, alpha, nullptr, Half<X>);
      return pass.give(&input, terms);
    }
    Accumulation sum = pass.accumulate_in(input);
    if (sum.previous.is_uniform && sum.previous.factor != 0) pass.move_previous_to_target(sum);
    multiply_into<T>(pass.evaluation, sum.target, x, y, alpha, sum.previous.is_uniform ? nullptr : &sum.previous,
                     Half<X>);
  }

  History<Device>* left;
  History<Device>* right;
  /// Each is saved only if the other wants a gradient.
  Operand a;
  Operand b_transposed;
  double scale;
  /// Of the product.
  FullShape shape;
};

/// An operand with its last two axes swapped. A vector becomes a column.
template <class T, class Device>
[[gnu::noinline]] TrackedOperand<Device> transposed(Recording<Device>& recording, TrackedOperand<Device> x) {
  swap_last_axes(x.operand);
  x.rank = x.rank > 2 ? x.rank : 2;
  x.history = view_entry<T>(recording, x.history, &swapping<row_axis, last_axis>, Cover::all_once, max_rank,
                            x.operand.shape.dims());
  return x;
}

/// The entry of `scale * a @ b`, whose result has this shape.
template <class T, class Device>
[[gnu::noinline]] History<Device>* product_entry(Recording<Device>& recording, const char* operation,
                                                 const TrackedOperand<Device>& a, const TrackedOperand<Device>& given_b,
                                                 double scale, Dims shape) {
  const TrackedOperand<Device> b = given_b.rank == 1 ? transposed<Computed<T>>(recording, given_b) : given_b;
  History<Device>* entry = recording.new_entry(shape, {a.history, b.history});
  if (entry == nullptr) return nullptr;
  if (b.history != nullptr) a.saved_in(*entry, operation);
  if (a.history != nullptr) b.saved_in(*entry, operation);
  ProductRule<T, Device> rule{a.history, b.history, a.operand, b.operand, scale, full_shape(shape)};
  swap_last_axes(rule.b_transposed);
  insert_axes(rule.shape, (a.rank == 1 ? 1U << row_axis : 0) | (given_b.rank == 1 ? 1U << last_axis : 0), 1);
  entry->set_rule(rule);
  return entry;
}

template <>
struct Derivative<Matmul> {
  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    double scale = 1;
    const auto& left = unscaled_operand(at<0>(node.children), scale);
    const auto& right = unscaled_operand(at<1>(node.children), scale);
    const auto a = recording.store(left);
    const auto b = recording.store(right);
    History<Device>* entry =
        product_entry<ValueOf<ChildOf<0, N>>, Device>(recording, "matmul", a, b, scale, node.extents.dims());
    const auto product = with_children(node, a.value, b.value);
    if constexpr (!std::same_as<Pack<NodeOf<decltype(left)>, NodeOf<decltype(right)>>, decltype(N::children)>) {
      return recorded(product * scale, entry);
    } else {
      return recorded(product, entry);
    }
  }
};

}  // namespace sinter::detail
