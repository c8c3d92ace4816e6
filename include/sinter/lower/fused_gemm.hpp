#pragma once

// What a GEMM can do, as a fused stage. One kernel for each element type serves all such products.

#include "sinter/lower/fused_tree.hpp"
#include "sinter/lower/gemm_finish.hpp"

namespace sinter::detail {

/// target = activation(alpha * a @ b + addend + bias), with every operand in the axes [batch..., rows, columns].
struct PlainProduct {
  /// Where this is not in memory, all its elements are 1.
  Operand a;
  Operand b;
  Index depth;
  double alpha;
  Operand target;
  Term addend = {};
  Term bias = {};
  Activation activation = Activation::none;
};

/// The operands of the product have elements of type T, and its terms and its target of type R.
template <class T, class R>
using PlainTree = Apply<Computed<T>, FinishProduct<Computed<T>, true>, FusedProduct<T, Input<T>, Input<T>>,
                        OptionalInput<R>, OptionalInput<R>>;

template <class Tree>
inline constexpr bool is_plain_tree = false;
template <class C, class Product, class Term>
inline constexpr bool is_plain_tree<Apply<C, FinishProduct<C, true>, Product, Term, Term>> = true;

template <class T, class R, class Device>
class FusedGemm {
  using C = Computed<T>;
  using Tree = PlainTree<T, R>;
  /// Only backward passes have riders, and their products are never of 16 bits.
  using Rider = std::conditional_t<Half<T>, void, T>;

 public:
  [[gnu::noinline]] explicit FusedGemm(const PlainProduct& product)
      : target_(product.target),
        tree_{{{1, static_cast<C>(product.addend.factor), static_cast<C>(product.bias.factor)},
               {true, product.addend.present, product.bias.present},
               product.activation},
              {{{{{}, {}, static_cast<C>(product.alpha)}}, {}, {}}}},
        stage_({"fused", &Tree::formula}, &Stages<Device>::template fused<Tree, Pack<R>, Ending::elements, Rider>,
               &tree_, {operands_, Tree::slots}, {&target_, 1}) {
    for (Operand& operand : operands_) set_step(operand, 0);
    operands_[0] = product.a;
    operands_[1] = product.b;
    if (product.addend.present) operands_[3] = product.addend.operand;
    if (product.bias.present) operands_[4] = product.bias.operand;
    operands_[0].is_reread = operands_[1].is_reread = true;
    if (product.a.in_memory() && runs_down_columns(target_)) transpose();
    fusion_.products.push_back({.left = {0, 0, sizeof(T), 0, {}},
                                .right = {1, 1, sizeof(T), 0, {}},
                                .depth = product.depth,
                                .columns = target_.shape[last_axis],
                                .level = 0,
                                .scope = 0,
                                .left_is_vector = false,
                                .same_as = -1,
                                .same_left_as = -1,
                                .is_needed = true,
                                .node = nullptr,
                                .type = nullptr});
    fusion_.work = work_of<Tree>();
    fusion_.is_flat = true;
    stage_.fusion = &fusion_;
  }
  FusedGemm(const FusedGemm&) = delete;
  FusedGemm& operator=(const FusedGemm&) = delete;
  ~FusedGemm() = default;

  /// Asks the device whether to run it, where that would save so many launches.
  const FusionChoice& choose(Device device, int saved_launches) {
    stage_.device = device;
    fusion_.other_launches = saved_launches - count_detours(stage_);
    return fusion_.choice = Stages<Device>::choose_fusion(stage_);
  }

  /// Asks it whether to run it as a rider. Its target must then overlap no operand of the launch, but for its own
  /// addend.
  bool choose_to_ride(Device device) {
    fusion_.rides = true;
    const bool is_chosen = static_cast<bool>(choose(device, 0));
    fusion_.rides = false;
    return is_chosen;
  }

  void take_along(RiderList<Device> riders) { fusion_.riders = riders; }
  Stage<Device>& stage() { return stage_; }

 private:
  static bool runs_down_columns(const Operand& target) {
    return target.shape[row_axis] > 1 &&
           (target.shape[last_axis] == 1 || (target.strides[row_axis] == 1 && target.strides[last_axis] != 1));
  }

  void transpose() {
    std::swap(operands_[0], operands_[1]);
    for (Operand& operand : operands_) swap_last_axes(operand);
    swap_last_axes(target_);
    stage_.shape = target_.shape;
  }

  Operand operands_[Tree::slots];
  Operand target_;
  const Tree tree_;
  Fusion<Device> fusion_;
  Stage<Device> stage_;
};

/// Runs a product fused if the device so chooses.
template <class T, class R, class Device>
[[gnu::noinline]] FusionChoice try_fused_gemm(Evaluation<Device>& evaluation, const PlainProduct& product,
                                              int saved_launches) {
  if (!evaluation.may_fuse_products()) return refusal_for_equal_product;
  FusedGemm<T, R, Device> gemm(product);
  const FusionChoice choice = gemm.choose(evaluation.device(), saved_launches);
  if (choice) evaluation.run(gemm.stage());
  return choice;
}

}  // namespace sinter::detail
