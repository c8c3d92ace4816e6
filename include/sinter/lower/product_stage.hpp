#pragma once

#include "sinter/lower/bind.hpp"
#include "sinter/lower/cast_operand.hpp"
#include "sinter/lower/gemm_stage.hpp"

namespace sinter::detail {

/// The axes that a product lacks because an operand is a vector.
template <class Product>
inline constexpr unsigned missing_axes =
    (ChildOf<0, Product>::rank == 1 ? 1U << row_axis : 0) | (ChildOf<1, Product>::rank == 1 ? 1U << last_axis : 0);

template <Activation Act, class Device, class Product>
GemmStage<Device> gemm_stage_of(Evaluation<Device>& evaluation, const Product& node) {
  const auto& left = at<0>(node.children);
  return gemm_stage<ValueOf<ChildOf<0, Product>>, Act>(evaluation, node.extents.dims(), missing_axes<Product>,
                                                       left.extents.values[left.rank - 1]);
}

/// Puts a product's operands in memory and their scale factors in alpha, unless an equal product has run.
/// Returns the entry that it shares with equal products, if any.
template <class Device, class Product>
Repeated* bind_product(Evaluation<Device>& evaluation, GemmStage<Device>& stage, const Product& node) {
  // A shared product is kept unrounded, which one that is typed in 16 bits is not.
  Repeated* shared = Half<ValueOf<Product>> ? nullptr : evaluation.repeats().shared(&node);
  if (shared != nullptr && shared->is_done) return shared;
  if constexpr (Abilities<Device>::fuses_products) stage.refusal = evaluation.refusal_of(&node);
  double factors[] = {1, 1};
  stage.a_cast = store_unscaled(evaluation, at<0>(node.children), factors[0], stage.a, stage.a_scales);
  stage.b_cast = store_unscaled(evaluation, at<1>(node.children), factors[1], stage.b, stage.b_scales);
  if (factors[0] != 1) stage.scale(stage.a, factors[0]);
  if (factors[1] != 1) stage.scale(stage.b, factors[1]);
  if (ChildOf<1, Product>::rank == 1) insert_axes(stage.b, 1U << last_axis);
  return shared;
}

/// The stages that run first for a stage that is built around a product.
template <class E, class Product = HeadOf<IsProductHead, E>>
inline constexpr int stages_before_product =
    count_cuts_beside_head<IsProductHead, E>() + StoringCount<Unscaled<ChildOf<0, Product>>>::value +
    StoringCount<Unscaled<ChildOf<1, Product>>>::value;

/// A stage that one GEMM can do by itself.
template <>
struct Lowering<AsGemm> {
  template <class E>
  static constexpr int stage_count() {
    return 1 + stages_before_product<E>;
  }

  template <class Device, class E>
  static void run(Evaluation<Device>& evaluation, OperandList targets, const E& root) {
    const auto& product = head_in<IsProductHead, E>(root);
    GemmStage<Device> stage = gemm_stage_of<folded_activation<E>()>(evaluation, product);
    const double scale = bind_terms<E::rank>(evaluation, stage, before_activation(root), 1);
    stage.run_pattern(targets[0], scale, bind_product(evaluation, stage, product));
  }

 private:
  /// The first product of a sum is the GEMM's own, and its factor is returned. The first vector is the bias, and the
  /// term that is left is the addend.
  template <int Rank, bool HasProduct = false, bool HasBias = false, class Device, class N>
  static double bind_terms(Evaluation<Device>& evaluation, GemmStage<Device>& stage, const N& node, double factor) {
    if constexpr (IsSum<N>) {
      constexpr Terms left = terms_of<ChildOf<0, N>, Rank>();
      constexpr bool has_product = HasProduct || left.products > 0;
      constexpr bool has_bias = HasBias || left.vectors > 0;
      const double first = bind_terms<Rank, HasProduct, HasBias>(evaluation, stage, at<0>(node.children), factor);
      const double second = bind_terms<Rank, has_product, has_bias>(
          evaluation, stage, at<1>(node.children), algebra_of<N> == Algebra::difference ? -factor : factor);
      return has_product ? first : second;
    } else {
      constexpr Terms terms = terms_of<N, Rank>();
      [[maybe_unused]] const auto& bare = unscaled(node, factor);
      if constexpr (HasProduct || terms.products == 0) {
        Term& term = terms.vectors > 0 && !HasBias ? stage.bias : stage.addend;
        term.present = true;
        term.factor = factor;
        store(evaluation, bare, term.operand);
      }
      return factor;
    }
  }
};

/// A GEMM, and a map over its product.
template <>
struct Lowering<AsGemmThenMap> {
  template <class E>
  static constexpr int stage_count() {
    return (Abilities<DeviceOf<E>>::runs_any_epilogue ? 1 : 2) + stages_before_product<E>;
  }

  /// The product's slot is left for the GEMM to fill.
  template <class Device, class N>
  static ProductInput<Computed<ValueOf<N>>> bind_head(Binder<Device>& binder, const N& /*product*/) {
    binder.head = {binder.next, 1};
    set_step(*binder.next++, 0);
    return {};
  }

  template <class Device, class E>
  static void run(Evaluation<Device>& evaluation, OperandList targets, const E& root) {
    using Bound = BoundAroundHead<Lowering, IsProductHead, Device, E>;
    using Outputs = typename Bound::Outputs;
    Bound bound(evaluation, root);
    Stage<Device> map = bound.stage("map", &Stages<Device>::template map<typename Bound::Tree, Outputs>, targets);
    const auto& product = head_in<IsProductHead, E>(root);
    GemmStage<Device> stage = gemm_stage_of<Activation::none>(evaluation, product);
    stage.run_then(map, bound.binder.head[0], std::same_as<TypeAt<0, Outputs>, Computed<ValueOf<decltype(product)>>>,
                   bind_product(evaluation, stage, product));
  }
};

}  // namespace sinter::detail
