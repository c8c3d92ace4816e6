#pragma once

// On a device that `fuses_products`, a map, a row stage or a reduction takes in the products under it, if the device so
// chooses. It is first bound as a survey, which runs nothing, so that declining leaves the stage to its usual lowering.

#include "sinter/lower/fused_bind.hpp"
#include "sinter/lower/product_stage.hpp"
#include "sinter/lower/reduce_stage.hpp"

namespace sinter::detail {

template <class N, class = void>
struct HoldsProduct : std::bool_constant<N::kind == Kind::product || over_children<HoldsProduct, void, N> != 0> {};

// Each of the next three says how a kind of stage is bound and run. `rank` is that of the products that it takes in.

template <class E>
struct FusedMap {
  static constexpr int rank = E::rank;
  static constexpr Ending ending = Ending::elements;

  static auto bind(auto& binder, const E& root) { return detail::bind(binder, root); }
  static FullShape shape(OperandList targets, const E& /*root*/) { return targets[0].shape; }
  template <class Device>
  static void run(Evaluation<Device>& evaluation, Stage<Device>& stage, const E& /*root*/) {
    evaluation.run(stage);
  }
};

template <class E, bool DropsAxis>
struct FusedRows {
  static constexpr int rank = E::rank + (DropsAxis ? 1 : 0);
  static constexpr Ending ending = DropsAxis || !varies_along_row<E> ? Ending::per_row : Ending::elements;
  static constexpr unsigned dropped = DropsAxis ? 1U << last_axis : 0;

  static auto bind(auto& binder, const E& root) { return bind_row_stage<DropsAxis>(binder, root); }
  static FullShape shape(OperandList /*targets*/, const E& root) {
    FullShape result = full_shape(root.extents.dims());
    insert_axes(result, dropped, 1);
    return result;
  }
  template <class Device>
  static void run(Evaluation<Device>& evaluation, Stage<Device>& stage, const E& root) {
    run_reducing(evaluation, stage, root.extents.dims(), dropped, {nullptr, 0});
  }
};

template <class E, Ending How>
struct FusedReduction {
  using Op = typename HeadOf<IsFoldHead, E>::op_type;
  static constexpr int rank = ChildOf<0, HeadOf<IsFoldHead, E>>::rank;
  static constexpr Ending ending = How;

  static auto bind(auto& binder, const E& root) {
    return bind_around_head<Lowering<AsReduction>, IsFoldHead, E>(binder, root);
  }
  static Dims reduced(const E& root) { return at<0>(head_in<IsFoldHead, E>(root).children).extents.dims(); }
  static FullShape shape(OperandList /*targets*/, const E& root) { return full_shape(reduced(root)); }
  template <class Device>
  static void run(Evaluation<Device>& evaluation, Stage<Device>& stage, const E& root) {
    stage.folded_axes = Op::axes << (max_rank - rank);
    run_reducing(evaluation, stage, root.extents.dims(), Op::keeps_axes ? 0 : stage.folded_axes, reduced(root));
  }
};

template <class Form, class Device, class E>
using FusedTreeOf =
    decltype(Form::bind(std::declval<Binder<OnTiles<Device, Form::rank>>&>(), std::declval<const E&>()));

/// A larger tree would take long to compile, and might not fit the parameters of a kernel.
inline constexpr int most_fused_products = 12;
inline constexpr int most_fused_slots = 96;

/// Whether a tree has products to take in, and all of them where its tile is at hand.
template <class Tree, Ending How>
constexpr bool can_fuse() {
  if constexpr (count_products<Tree>() > most_fused_products || Tree::slots > most_fused_slots) {
    return false;
  } else if constexpr (How == Ending::total || How == Ending::per_column) {
    constexpr int folded = count_products<NodeAt<fold_slot<Tree>, Tree>>();
    return folded > 0 && folded == count_products<Tree>();
  } else {
    return count_products<Tree>() > 0;
  }
}

/// Asks the device about a stage that has been surveyed. A product that another stage needs too stays out of it:
/// kernels add in different orders, and a value must not differ from itself.
template <class Device>
[[gnu::noinline]] bool choose_surveyed(Evaluation<Device>& evaluation, Stage<Device>& stage) {
  Fusion<Device>& fusion = *stage.fusion;
  const auto is_in_stage = [&fusion](const void* node) {
    bool found = false;
    for (const ProductSlots& product : fusion.products) found |= product.node == node;
    return found;
  };
  for (const ProductSlots& product : fusion.products) {
    if (product.level <= fusion.most_held_levels && !evaluation.repeats().all_equal_ones(product.node, is_in_stage)) {
      fusion.most_held_levels = product.level - 1;
    }
  }
  stage.device = evaluation.device();
  fusion.other_launches -= count_detours(stage);
  stage.targets = {};
  const bool may_fuse = fusion.most_held_levels >= 0 && evaluation.may_fuse_products();
  fusion.choice = may_fuse ? Stages<Device>::choose_fusion(stage) : refusal_for_equal_product;
  for (const ProductSlots& product : fusion.products) {
    if (!fusion.choice && product.level == 0) evaluation.note_refusal(product.node, fusion.choice.reason);
  }
  fusion.products.clear();
  return static_cast<bool>(fusion.choice);
}

/// Runs a stage fused and returns true, or does nothing. Riders are plain products with elements of type Rider.
template <class Form, class Rider = void, class Device, class E>
bool try_fused([[maybe_unused]] Evaluation<Device>& evaluation, [[maybe_unused]] OperandList targets,
               [[maybe_unused]] const E& root, [[maybe_unused]] RiderList<Device> riders = {}) {
  using Tree = FusedTreeOf<Form, Device, E>;
  if constexpr (can_fuse<Tree, Form::ending>()) {
    Evaluation<Device> survey(evaluation.device(), Survey{});
    Fusion<Device> fusion;
    fusion.riders = riders;
    Operand operands[Tree::slots];
    for (bool is_survey = true;; is_survey = false) {
      FusedBinding<Device> binding{fusion, survey, operands, is_survey ? max_nodes : fusion.choice.held_levels};
      Binder<OnTiles<Device, Form::rank>> binder{{is_survey ? survey : evaluation, operands}, binding};
      const Tree tree = Form::bind(binder, root);
      Stage<Device> stage({"fused", &Tree::formula},
                          &Stages<Device>::template fused<Tree, AsPack<ValueOf<E>>, Form::ending, Rider>, &tree,
                          {operands, Tree::slots}, targets);
      stage.fusion = &fusion;
      stage.folded = binder.head;
      if (!is_survey) {
        Form::run(evaluation, stage, root);
        return true;
      }
      stage.shape = Form::shape(targets, root);
      fusion.ending = Form::ending;
      fusion.is_flat = is_flat_tree<Tree> && std::is_void_v<Rider>;
      fusion.work = work_of<Tree>();
      fusion.other_launches = std::same_as<StageOf<E>, AsGemm> ? 0 : 1;
      if (!choose_surveyed(evaluation, stage)) return false;
    }
  } else {
    return false;
  }
}

/// Whether the device would run all of a map of products, and of their operands, as one stage.
template <class E>
bool runs_as_one_fused_stage([[maybe_unused]] const E& root) {
  using Device = DeviceOf<E>;
  using Tree = FusedTreeOf<FusedMap<E>, Device, E>;
  if constexpr (can_fuse<Tree, Ending::elements>()) {
    Evaluation<Device> survey(root.place, Survey{});
    Fusion<Device> fusion;
    Operand operands[Tree::slots];
    FusedBinding<Device> binding{fusion, survey, operands, max_nodes};
    Binder<OnTiles<Device, E::rank>> binder{{survey, operands}, binding};
    detail::bind(binder, root);
    Operand target = survey.temporary(full_shape(root.extents.dims()), sizeof(ValueOf<E>));
    Stage<Device> stage({"fused"}, nullptr, nullptr, {operands, Tree::slots}, {&target, 1});
    stage.fusion = &fusion;
    fusion.work = work_of<Tree>();
    fusion.is_flat = is_flat_tree<Tree>;
    const int levels = fusion.levels();
    return choose_surveyed(survey, stage) && fusion.choice.held_levels == levels;
  } else {
    return false;
  }
}

template <class Device>
concept FusesProducts = Abilities<Device>::fuses_products;

/// A GEMM of operands that are in memory decides for itself, with a kernel that all such GEMMs share.
template <FusesProducts Device>
struct DeviceKernel<AsGemm, Device> {
  template <class E>
  static void run(Evaluation<Device>& evaluation, OperandList targets, const E& root) {
    using Product = HeadOf<IsProductHead, E>;
    using Left = Unscaled<ChildOf<0, Product>>;
    using Right = Unscaled<ChildOf<1, Product>>;
    if constexpr (terms_of<BeforeActivation<E>, E::rank>().products > 1 || may_be_held<Left>() ||
                  may_be_held<Right>()) {
      if (try_fused<FusedMap<E>>(evaluation, targets, root)) return;
    }
    Lowering<AsGemm>::run(evaluation, targets, root);
  }

 private:
  template <class N>
  static constexpr bool may_be_held() {
    if constexpr (N::kind == Kind::leaf) {
      return false;
    } else {
      return NodeWith<N, Deferred> || IsComputedByMap<N> || KeepsRows<N> || IsMapOfProducts<N>;
    }
  }
};

template <FusesProducts Device>
struct DeviceKernel<AsGemmThenMap, Device> {
  template <class E>
  static void run(Evaluation<Device>& evaluation, OperandList targets, const E& root) {
    if (try_fused<FusedMap<E>>(evaluation, targets, root)) return;
    // Storing a bias that is cast to 16 bits takes the launch that the map would, and spares the product in float.
    constexpr bool stores_bias = Half<ValueOf<E>> && is_gemm_pattern<E, true>();
    Lowering<std::conditional_t<stores_bias, AsGemm, AsGemmThenMap>>::run(evaluation, targets, root);
  }
};

template <bool DropsAxis, FusesProducts Device>
struct DeviceKernel<AsRows<DropsAxis>, Device> {
  template <class E>
  static void run(Evaluation<Device>& evaluation, OperandList targets, const E& root) {
    if constexpr (HoldsProduct<E>::value) {
      if (try_fused<FusedRows<E, DropsAxis>>(evaluation, targets, root)) return;
    }
    Lowering<AsRows<DropsAxis>>::run(evaluation, targets, root);
  }
};

template <FusesProducts Device>
struct DeviceKernel<AsReduction, Device> {
  template <class E>
  static void run(Evaluation<Device>& evaluation, OperandList targets, const E& root) {
    if constexpr (HoldsProduct<E>::value) {
      if (try_reducing(evaluation, targets, root)) return;
    }
    Lowering<AsReduction>::run(evaluation, targets, root);
  }

 private:
  template <class E>
  static bool try_reducing([[maybe_unused]] Evaluation<Device>& evaluation, [[maybe_unused]] OperandList targets,
                           [[maybe_unused]] const E& root) {
    using Head = HeadOf<IsFoldHead, E>;
    using Op = typename Head::op_type;
    constexpr unsigned every_axis = (1U << ChildOf<0, Head>::rank) - 1;
    if constexpr (Op::axes == every_axis) {
      return try_fused<FusedReduction<E, Ending::total>>(evaluation, targets, root);
    } else if constexpr (Op::axes == every_axis / 2) {
      return try_fused<FusedReduction<E, Ending::per_column>>(evaluation, targets, root);
    } else if constexpr (Op::along_last_axis) {
      return try_fused<FusedRows<E, !Op::keeps_axes>>(evaluation, targets, root);
    } else {
      return false;
    }
  }
};

}  // namespace sinter::detail
