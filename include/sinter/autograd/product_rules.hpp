#pragma once

#include <utility>

#include "sinter/autograd/layout_rules.hpp"
#include "sinter/autograd/row_rules.hpp"
#include "sinter/ops/attention.hpp"

// The derivatives of matmul and attention. Each GEMM writes straight into a gradient, adding to it through beta.

namespace sinter::detail {

/// target = alpha * a @ b + addend, where there is one. The batches of a and b broadcast to the target's.
template <class T, class Device>
[[gnu::noinline]] void multiply_into(const Wide<T, Device>& target, const Wide<T, Device>& a, const Wide<T, Device>& b,
                                     double alpha, const Gradient<T, Device>* addend = nullptr) {
  Evaluation<Device> evaluation(target.device());
  GemmStage<Device> stage = gemm_stage<T>(evaluation, target.shape().dims(), 0, a.shape()[-1]);
  stage.a = operand_of(a);
  stage.b = operand_of(b);
  stage.alpha = alpha;
  if (addend != nullptr) stage.addend = {true, addend->factor, operand_of(addend->tensor)};
  Operand written = operand_of(target);
  stage.run(written);
}

inline bool same_batches(const WideShape& a, const WideShape& b) {
  bool same = true;
  for (int axis = 0; axis < row_axis; ++axis) same &= a.values[axis] == b.values[axis];
  return same;
}

/// The rule of `scale * a @ b`, in which a vector is a matrix of one row or column.
template <class T, class Device>
struct ProductRule {
  void operator()(const Gradient<T, Device>& gradient) const {
    const bool is_usable =
        !gradient.is_uniform && distinct_count(operand_of(gradient.tensor)) == gradient.tensor.numel();
    const Wide<T, Device> g = view(is_usable ? gradient.tensor : evaluated(gradient), Reshape{}, shape);
    const double alpha = is_usable ? scale * gradient.factor : scale;
    if (left != nullptr) add_product(*left, g, b.t(), alpha);
    if (right == nullptr) return;
    // A matrix that all batches share gets its sum over them from one taller product.
    const bool is_shared = same_batches(right->shape, widened({nullptr, 0})) && same_batches(a.shape(), shape);
    add_product(*right, (is_shared ? as_matrix(a) : a).t(), is_shared ? as_matrix(g) : g, alpha);
  }

  static Wide<T, Device> as_matrix(const Wide<T, Device>& x) {
    const Index sizes[] = {element_count({x.shape().values, last_axis}), x.shape()[-1]};
    return view(x, Reshape{}, widened({sizes, 2}));
  }

  static void add_product(History<T, Device>& input, const Wide<T, Device>& x, const Wide<T, Device>& y, double alpha) {
    WideShape product = input.shape;
    broadcast_into(product.values, row_axis, {x.shape().values, row_axis});
    broadcast_into(product.values, row_axis, {y.shape().values, row_axis});
    if (product != input.shape) {
      const Wide<T, Device> terms = room_for<T>(product, input.device);
      multiply_into(terms, x, y, alpha);
      return give(&input, {terms});
    }
    Opened<T, Device> opened = detail::open(input);
    if (opened.previous.is_uniform && opened.previous.factor != 0) opened.settle();
    multiply_into(opened.target, x, y, alpha, opened.previous.is_uniform ? nullptr : &opened.previous);
  }

  History<T, Device>* left;
  History<T, Device>* right;
  /// Each is saved only if the other wants a gradient.
  Wide<T, Device> a;
  Wide<T, Device> b;
  double scale;
  /// Of the product.
  WideShape shape;
};

/// One operand of a product, and the rank that it had.
template <class T, class Device>
struct Factor {
  template <int Rank>
  explicit Factor(const Variable<T, Rank, Device>& x) : matrix(widened(x.value())), history(x.history()), rank(Rank) {}

  [[gnu::noinline]] Factor transposed() const {
    Factor result = *this;
    result.matrix = matrix.t();
    Remap<Cover::all_once> swap;
    std::swap(swap.map.source[row_axis], swap.map.source[last_axis]);
    result.history = view_entry(history, viewing_of(swap, max_rank, max_rank), result.matrix.shape().dims());
    result.rank = rank > 2 ? rank : 2;
    return result;
  }

  Wide<T, Device> saved_in(Entry& entry, const char* operation) const {
    const Storage* storage = matrix.storage().get();
    entry.watch(operation, storage, storage->write_count(), {matrix.shape().values + max_rank - rank, rank});
    return matrix;
  }

  Wide<T, Device> matrix;
  HistoryRef<T, Device> history;
  int rank;
};

/// The entry of `scale * a @ b`, whose result has this shape.
template <class T, class Device>
[[gnu::noinline]] HistoryRef<T, Device> product_entry(const char* operation, const Factor<T, Device>& a,
                                                      const Factor<T, Device>& given_b, double scale, Dims shape) {
  FullShape product = full_shape(shape);
  spread(product, (a.rank == 1 ? 1U << row_axis : 0) | (given_b.rank == 1 ? 1U << last_axis : 0), 1);
  const Factor<T, Device> b = given_b.rank == 1 ? given_b.transposed() : given_b;
  HistoryRef<T, Device> entry = new_entry<T>(shape, a.matrix.device(), a.history, b.history);
  if (!entry) return entry;
  set_rule(*entry, ProductRule<T, Device>{
                       a.history.get(), b.history.get(), b.history ? a.saved_in(*entry, operation) : Wide<T, Device>(),
                       a.history ? b.saved_in(*entry, operation) : Wide<T, Device>(), scale, widened(product.dims())});
  return entry;
}

template <>
struct Derivative<Kind::matmul> {
  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    using T = ValueOf<N>;
    double scale = 1;
    const auto a = recording.store(unscaled(at<0>(node.children), scale));
    const auto b = recording.store(unscaled(at<1>(node.children), scale));
    auto entry = product_entry("matmul", Factor<T, Device>(a), Factor<T, Device>(b), scale, node.shape().dims());
    auto product = with_children(node, leaf(a.value()), leaf(b.value()));
    if constexpr (scaled_operand<ChildOf<0, N>>() >= 0 || scaled_operand<ChildOf<1, N>>() >= 0) {
      return recorded(std::move(product) * scale, std::move(entry));
    } else {
      return recorded(std::move(product), std::move(entry));
    }
  }
};

/// Two products with a softmax between them. A hidden key has weight 0, which already stops its gradient.
template <>
struct Derivative<Kind::attention> {
  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    using T = ValueOf<N>;
    using Side = Factor<T, Device>;
    const Side queries(recording.store(at<0>(node.children)));
    const Side keys = Side(recording.store(at<1>(node.children))).transposed();
    const auto values = recording.store(at<2>(node.children));
    const double scale = node.op.scale(queries.matrix.shape()[-1]);

    Shape<N::rank> shape = node.shape();
    shape.values[N::rank - 1] = values.shape()[-2];
    const auto scores = allocate<T>("attention", shape, node.device());
    multiply_into(widened(scores), queries.matrix, keys.matrix, scale);
    if constexpr (N::arity == 4) {
      scores.assign(node.op.weights(scores, recording.store(at<3>(node.children)).value()));
    } else {
      scores.assign(node.op.weights(scores));
    }
    const Variable<T, N::rank, Device> weights(
        scores,
        softmax_entry<false>("attention", product_entry("attention", queries, keys, scale, shape.dims()), scores));
    return recorded(sinter::matmul(scores, values.value()),
                    product_entry("attention", Side(weights), Side(values), 1, node.shape().dims()));
  }
};

}  // namespace sinter::detail
