#pragma once

#include "sinter/lower/bind.hpp"
#include "sinter/lower/gemm_stage.hpp"

namespace sinter::detail {

/// The axes that a product lacks because an operand is a vector.
template <class Product>
inline constexpr unsigned missing_axes =
    (ChildOf<0, Product>::rank == 1 ? 1U << row_axis : 0) | (ChildOf<1, Product>::rank == 1 ? 1U << last_axis : 0);

template <Activation Act, class Device, class Product>
GemmStage<Device> gemm_stage_of(Evaluation<Device>& evaluation, const Product& node) {
  const auto& left = at<0>(node.children);
  return gemm_stage<ValueOf<Product>, Act>(evaluation, node.shape().dims(), missing_axes<Product>,
                                           left.shape().values[left.rank - 1]);
}

/// Puts a matmul node's operands in memory and their scale factors in alpha, unless an equal product has run.
/// Returns the entry that it shares with equal products, if any.
template <class Device, class Product>
Repeated* bind_product(Evaluation<Device>& evaluation, GemmStage<Device>& stage, const Product& node) {
  Repeated* shared = evaluation.shared(&node);
  if (shared != nullptr && shared->is_done) return shared;
  double factors[] = {1, 1};
  store(evaluation, unscaled(at<0>(node.children), factors[0]), stage.a);
  store(evaluation, unscaled(at<1>(node.children), factors[1]), stage.b);
  if (factors[0] != 1) stage.scale(stage.a, factors[0]);
  if (factors[1] != 1) stage.scale(stage.b, factors[1]);
  if (ChildOf<1, Product>::rank == 1) spread(stage.b, 1U << last_axis);
  return shared;
}

/// A stage that one GEMM can do by itself.
template <class Device, class E>
void run_gemm(Evaluation<Device>& evaluation, Operand& target, const E& expression) {
  const auto& product = head_in<IsProductHead, E>(expression);
  GemmStage<Device> stage = gemm_stage_of<folded_activation<E>()>(evaluation, product);
  double scale = 1;
  for_each_term<E::rank>(before_activation(expression), 1, [&](auto role, const auto& node, double factor) {
    if constexpr (role() == TermRole::product) {
      scale = factor;
    } else {
      Term& term = role() == TermRole::bias ? stage.bias : stage.addend;
      term.present = true;
      term.factor = factor;
      store(evaluation, node, term.operand);
    }
  });
  stage.run_pattern(target, scale, bind_product(evaluation, stage, product));
}

/// A GEMM, and a map over its product.
template <class Device, class E>
void run_gemm_then_map(Evaluation<Device>& evaluation, OperandList targets, const E& expression) {
  using Product = HeadOf<IsProductHead, E>;
  using Outputs = AsPack<ValueOf<E>>;
  using Tree = decltype(bind_around_head<IsProductHead, E>(std::declval<Binder<Device>&>(), expression));
  Operand operands[Tree::slots];
  Binder<Device> binder{evaluation, operands};
  const Tree tree = bind_around_head<IsProductHead, E>(binder, expression);
  Stage<Device> map{
      {"map", &Tree::formula}, &Stages<Device>::template map<Tree, Outputs>, &tree, {operands, Tree::slots}, targets,
      targets[0].shape};

  const Product& product = head_in<IsProductHead, E>(expression);
  GemmStage<Device> stage = gemm_stage_of<Activation::none>(evaluation, product);
  stage.run_then(map, binder.head[0], std::same_as<TypeAt<0, Outputs>, ValueOf<Product>>,
                 bind_product(evaluation, stage, product));
}

/// The two products of an attention. They are prepared together, which saves a launch where their batches need that.
template <class Device>
class AttentionProducts {
 public:
  [[gnu::noinline]] AttentionProducts(Evaluation<Device>& evaluation, GemmStage<Device> scoring,
                                      GemmStage<Device> mixing, const Operand& target)
      : scoring_(scoring), mixing_(mixing), target_(target) {
    const Operand& scores = mixing_.a;
    is_prepared_ = scores.shape.count() > 0 && scoring_.a.shape.count() > 0 && mixing_.can_hold_product(target);
    if (!is_prepared_) return;
    scoring_.make_inputs_usable();
    mixing_.make_inputs_usable();
    calls_[0] = scoring_.plain_call(scores, scoring_.alpha);
    calls_[1] = mixing_.plain_call(target, 1);
    std::string note;
    evaluation.hold(
        Stages<Device>::prepare_gemms(evaluation.device(), calls_, 2, target.element_size, evaluation.reporting(note)));
    if (!note.empty())
      evaluation.report("prepare two GEMMs", note, 0, 6 * calls_[0].batch_count() * Index{sizeof(void*)});
  }

  void score() { run(scoring_, calls_[0], mixing_.a); }
  void mix() { run(mixing_, calls_[1], target_); }

 private:
  void run(GemmStage<Device>& stage, const GemmCall& call, Operand product) const {
    if (is_prepared_) {
      stage.multiply(call, product, nullptr);
    } else {
      stage.run(product);
    }
  }

  GemmStage<Device> scoring_;
  GemmStage<Device> mixing_;
  Operand target_;
  GemmCall calls_[2];
  bool is_prepared_;
};

/// An operand in memory, as a tensor of the shape that it broadcasts to.
template <class T, int Rank, class Device>
Tensor<T, Rank, Device> tensor_of(const Operand& operand, const Shape<Rank>& shape, Device device) {
  Shape<Rank> strides;
  for (int axis = 0; axis < Rank; ++axis) strides.values[axis] = operand.strides.dims(Rank).values[axis];
  return {StorageRef(operand.storage), reinterpret_cast<T*>(operand.address()), shape, strides, device};
}

/// Scores, their softmax in place, and the mix of the values.
template <class Device, class E>
void run_attention(Evaluation<Device>& evaluation, const Operand& target, const E& node) {
  using T = ValueOf<E>;
  const Index width = at<0>(node.children).shape()[-1];
  Shape<E::rank> scores_shape = node.shape();
  scores_shape.values[E::rank - 1] = at<1>(node.children).shape()[-2];

  GemmStage<Device> scoring = gemm_stage<T>(evaluation, scores_shape.dims(), 0, width);
  GemmStage<Device> mixing = gemm_stage<T>(evaluation, node.shape().dims(), 0, scores_shape[-1]);
  scoring.alpha = node.op.scale(width);
  scoring.a = stored(evaluation, at<0>(node.children));
  scoring.b = stored(evaluation, at<1>(node.children));
  swap_last_axes(scoring.b);
  mixing.b = stored(evaluation, at<2>(node.children));
  Operand scores = mixing.a = evaluation.temporary(full_shape(scores_shape.dims()), sizeof(T));
  const auto weights = [&] {
    auto tensor = tensor_of<T>(scores, scores_shape, evaluation.device());
    if constexpr (E::arity == 4) {
      const auto& mask = at<3>(node.children);
      return node.op.weights(std::move(tensor),
                             tensor_of<bool>(stored(evaluation, mask), mask.shape(), evaluation.device()));
    } else {
      return node.op.weights(std::move(tensor));
    }
  }();
  if (target.shape.count() == 0) return;

  AttentionProducts<Device> products(evaluation, scoring, mixing, target);
  products.score();
  run(evaluation, {&scores, 1}, weights);
  products.mix();
}

}  // namespace sinter::detail
