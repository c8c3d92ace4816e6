#pragma once

#include "sinter/autograd/layout_rules.hpp"
#include "sinter/autograd/product_gradients.hpp"
#include "sinter/lower/cast_operand.hpp"
#include "sinter/ops/linear.hpp"

// The derivative of matmul. Each GEMM writes straight into a gradient, adding to it through beta.
//
// The gradient of a 16-bit product is float, and may lie outside the range of its operands. So they are widened to it.

namespace sinter::detail {

inline bool same_batches(const FullShape& a, const FullShape& b) {
  bool same = true;
  for (int axis = 0; axis < row_axis; ++axis) same &= a[axis] == b[axis];
  return same;
}

/// A view of a cast, as that view of what is cast.
template <class N>
auto before_cast(const N& node) {
  if constexpr (N::kind == Kind::view) {
    return rebuilt<float>(node, before_cast(at<0>(node.children)));
  } else {
    return at<0>(node.children);
  }
}

template <class N>
concept RoundsFloatTensor = NodeWith<Unviewed<N>, CastParameter<ValueOf<N>>> && (CastSource<N>::kind == Kind::leaf);

/// Records a factor of a product and puts it in memory. Of a parameter that is cast to 16 bits it gives that parameter,
/// so the tape holds no copy of a weight, and the rule reads the weight and writes its gradient in place.
template <class Device, class N>
auto store_factor(Recording<Device>& recording, const N& node) {
  if constexpr (RoundsFloatTensor<N>) {
    return recording.store(before_cast(node));
  } else {
    return recording.store(node);
  }
}

/// What the product itself reads of a factor that has been stored so.
template <class N, class Stored>
auto factor_value([[maybe_unused]] const N& node, [[maybe_unused]] const Stored& stored) {
  if constexpr (RoundsFloatTensor<N>) {
    return untracked(node);
  } else {
    return stored.value;
  }
}

/// The rule of `scale * a @ b`, in which a vector is a matrix of one row or column. Both have elements of type X,
/// or are the float tensors that were cast to it.
template <class X, class Device>
struct ProductRule {
  using T = Computed<X>;

  void operator()(Backward<T, Device> pass, const Gradient& gradient) const { pass_back(pass, gradient, nullptr, 0); }

  static void with_bias(const void* rule, Evaluation<Device>& evaluation, const Gradient& gradient,
                        History<Device>* bias, double bias_factor) {
    static_cast<const ProductRule*>(rule)->pass_back(evaluation, gradient, bias, bias_factor);
  }

  [[gnu::noinline]] void pass_back(Backward<T, Device> pass, const Gradient& gradient, History<Device>* bias,
                                   double bias_factor) const {
    const bool is_usable = !gradient.is_uniform && distinct_count(gradient.tensor) == gradient.shape().count();
    const double alpha = is_usable ? scale * gradient.factor : scale;
    Operand g = is_usable ? gradient.tensor : pass.evaluated(gradient);
    pass.evaluation.reshape(g, gradient.shape().dims(), shape.dims());

    ProductGradients<T, Device> products(pass, Half<X>);
    const PendingGradient<T, Device> of_left{
        {g, left != nullptr ? widened(pass, b_transposed) : g, alpha}, a.shape, products};
    const bool hands_on = left != nullptr && left->rule_after_product != nullptr && left->has_no_other_gradient() &&
                          of_left.product.shape_for(a.shape) == a.shape;
    if (left != nullptr && !hands_on) products.add(*left, of_left.product);
    if (right != nullptr) {
      Operand x = widened(pass, a);
      // A matrix that all batches share gets its sum over them from one taller product.
      if (same_batches(right->shape, single_element) && same_batches(a.shape, shape)) {
        fold_batches_into_rows(pass, x);
        fold_batches_into_rows(pass, g);
      }
      swap_last_axes(x);
      products.add(*right, {x, g, alpha});
    }
    if (Abilities<Device>::fuses_products && bias != nullptr) {
      if (is_usable && same_batches(g.shape, single_element) && g.shape[last_axis] == bias->shape[last_axis]) {
        Operand ones;
        set_step(ones, 0);
        products.add(*bias, {ones, g, bias_factor});
      } else {
        products.run_before_adding_to(bias);
        pass.give(bias, {gradient.tensor, bias_factor, gradient.is_uniform});
      }
    }
    if (hands_on) left->rule_after_product(left->rule(), &of_left);
    products.run();
  }

  static Operand widened([[maybe_unused]] Backward<T, Device> pass, const Operand& operand) {
    if constexpr (Half<X>) {
      if (operand.element_size == sizeof(T)) return operand;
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
  if constexpr (Abilities<Device>::fuses_products) entry->rule_with_bias = &ProductRule<T, Device>::with_bias;
  return entry;
}

/// The rule of `scale * a @ weights`, for a quantised matrix. It reads that in place too, so the tape holds no copy.
template <class Weights>
struct QuantizedProductRule {
  using T = ValueOf<Weights>;
  using Device = DeviceOf<Weights>;

  void operator()(Backward<T, Device> pass, const Gradient& gradient) const {
    const bool is_usable = !gradient.is_uniform && distinct_count(gradient.tensor) == gradient.shape().count();
    const Operand g = is_usable ? gradient.tensor : pass.evaluated(gradient);
    const Gradient result{pass.temporary(left->shape), is_usable ? scale * gradient.factor : scale};
    Operand target = result.tensor;
    run(pass.evaluation, {&target, 1}, sinter::matmul(pass.wide(g), with_last_axes_swapped(weights)));
    pass.give(left, result);
  }

  History<Device>* left;
  Weights weights;
  double scale;
};

template <>
struct Derivative<Matmul> {
  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    double scale = 1;
    const auto& left = unscaled_operand(at<0>(node.children), scale);
    const auto& right = unscaled_operand(at<1>(node.children), scale);
    const auto product = record_unscaled(recording, node, left, right, scale);
    if constexpr (!std::same_as<Pack<NodeOf<decltype(left)>, NodeOf<decltype(right)>>, decltype(N::children)>) {
      return recorded(product.value * scale, product.history);
    } else {
      return product;
    }
  }

 private:
  template <class Device, class N, class Left, class Right>
  static auto record_unscaled(Recording<Device>& recording, const N& node, const Left& left, const Right& right,
                              double scale) {
    using T = ValueOf<ChildOf<0, N>>;
    const auto a = store_factor(recording, left);
    if constexpr (is_quantized<Right> && Right::rank == 2) {
      History<Device>* entry = recording.new_entry(node.extents.dims(), {a.history});
      if (entry != nullptr) {
        for_each_reference(right, [entry](Counted* storage) { entry->save(static_cast<Storage*>(storage)); });
        const auto weights = with_element<Computed<T>>(right);
        entry->set_rule(QuantizedProductRule<NodeOf<decltype(weights)>>{a.history, weights, scale});
      }
      return recorded(with_children(node, factor_value(left, a), right), entry);
    } else {
      const auto b = store_factor(recording, right);
      return recorded(with_children(node, factor_value(left, a), factor_value(right, b)),
                      product_entry<T, Device>(recording, "matmul", a, b, scale, node.extents.dims()));
    }
  }
};

}  // namespace sinter::detail
