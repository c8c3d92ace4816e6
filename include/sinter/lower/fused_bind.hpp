#pragma once

// Binding a stage whose products join it, instead of running first.

#include "sinter/lower/fused_tree.hpp"
#include "sinter/lower/gemm_stage.hpp"
#include "sinter/lower/quantized_operand.hpp"
#include "sinter/lower/row_stage.hpp"

namespace sinter::detail {

/// In place of a device, it makes a Binder take in the products of this rank.
template <class Device, int Rank>
struct OnTiles;

/// What the binders of one fused stage share.
template <class Device>
struct FusedBinding {
  Fusion<Device>& fusion;
  /// It runs nothing, and so binds what will not be used.
  Evaluation<Device>& survey;
  const Operand* operands;
  int held_levels;
};

/// Whether a stage runs on whole rows and gives a value for each of their elements.
template <class N>
concept KeepsRows = std::same_as<StageOf<N>, AsRows<false>> && varies_along_row<N>;

template <class N>
concept IsMapOfProducts = std::same_as<StageOf<N>, AsGemm> || std::same_as<StageOf<N>, AsGemmThenMap>;

template <class N>
concept IsComputedByMap = N::kind != Kind::leaf && runs_as_map<N> && !is_stored<N>();

/// The tree that only casts an element in memory to T.
template <class Tree, class T>
inline constexpr bool is_cast_input = false;
template <class Result, class Op, class Stored, class T>
inline constexpr bool is_cast_input<Apply<Result, Op, Input<Stored>>, T> = std::derived_from<Op, Cast<T>>;

template <class Device, int Rank>
struct Binder<OnTiles<Device, Rank>> : Binder<Device> {
  template <class N>
  auto bind_on_tiles(const N& node) {
    if constexpr (N::kind == Kind::product && N::rank == Rank) {
      // A matrix times a vector is that vector times the transposed matrix.
      return bind_product<(ChildOf<1, N>::rank == 1 ? 1 : 0)>(node);
    } else if constexpr (N::kind == Kind::map && !is_cut<N>) {
      return bind_operands(*this, node, CountTo<N::arity>{});
    } else {
      return detail::bind(static_cast<Binder<Device>&>(*this), node);
    }
  }

  FusedBinding<Device>& shared;
  int level = 0;
  int scope = 0;
  bool is_needed = true;

 private:
  int slot() const { return static_cast<int>(this->next - shared.operands); }

  /// A binder for the same slots.
  template <int OtherRank>
  Binder<OnTiles<Device, OtherRank>> inner(bool is_inner_needed, int inner_level, int inner_scope) const {
    const bool needs = is_needed && is_inner_needed;
    return {{needs ? this->evaluation : shared.survey, this->next}, shared, inner_level, inner_scope, needs};
  }

  void clear_from(int first) const {
    for (Operand* operand = this->next - (slot() - first); operand != this->next; ++operand) set_step(*operand, 0);
  }

  /// The first earlier product beside this one that has its type, and of which `is_equal` holds; or -1.
  template <class N, class Test>
  int find_earlier(const Test& is_equal) const {
    for (int i = 0; i < shared.fusion.products.size(); ++i) {
      const ProductSlots& other = shared.fusion.products[i];
      const bool is_alike = other.type == &type_tag<N> && other.level == level && other.scope == scope;
      if (is_alike && is_equal(*static_cast<const N*>(other.node))) return i;
    }
    return -1;
  }

  /// Left is the operand of the node that the kernel takes as its left one.
  template <int Left, class N>
  auto bind_product(const N& node) {
    using L = ChildOf<Left, N>;
    using T = ValueOf<L>;
    constexpr bool is_swapped = Left == 1;
    const L& left = at<Left>(node.children);
    const auto& right = at<1 - Left>(node.children);
    ProductSlots product{.left = {},
                         .right = {},
                         .depth = left.extents.values[L::rank - 1],
                         .columns = full_shape(node.extents.dims())[last_axis],
                         .level = level,
                         .scope = scope,
                         .left_is_vector = L::rank == 1,
                         .same_as = find_earlier<N>([&](const N& other) { return same_value<false>(other, node); }),
                         .same_left_as = find_earlier<N>(
                             [&](const N& other) { return same_value<false>(at<Left>(other.children), left); }),
                         .is_needed = is_needed,
                         .node = &node,
                         .type = &type_tag<N>};
    Operand* const first = this->next;
    auto factors = inner<Rank>(product.same_as < 0, level, scope);
    double scales[] = {1, 1};
    const auto left_tree = factors.template bind_factor<T, true>(unscaled_operand(left, scales[0]), product.left);
    const auto right_tree = factors.template bind_factor<T, false>(unscaled_operand(right, scales[1]), product.right);
    this->next = factors.next;
    for (Operand* operand = first; operand != this->next; ++operand) {
      operand->is_reread = true;
      if (is_swapped && operand >= shared.operands + product.right.first) swap_last_axes(*operand);
    }
    if (product.same_as >= 0) clear_from(static_cast<int>(first - shared.operands));
    set_step(*this->next++, 0);
    shared.fusion.has_extreme_factor |= is_extreme_factor(scales[0]) || is_extreme_factor(scales[1]);
    shared.fusion.products.push_back(product);
    return FusedProduct<T, std::remove_const_t<decltype(left_tree)>, std::remove_const_t<decltype(right_tree)>>{
        left_tree, right_tree, static_cast<Computed<T>>(scales[0] * scales[1])};
  }

  /// A left operand may take in a row operation and further products, and a right one only a map.
  template <class T, bool IsLeft, class N>
  auto bind_factor(const N& node, FactorSlots& slots) {
    slots = {slot(), slot(), sizeof(T), 0, {}};
    if constexpr (N::kind == Kind::leaf) {
      set_leaf(*this->next++, node);
      return Input<T>{};
    } else if constexpr (NodeWith<N, Deferred>) {
      const auto tree = bind_held<T, N::rank>(at<0>(node.children), slots, node.op.is_evaluated());
      if (node.op.is_evaluated()) store(this->evaluation, node, this->next[-1]);
      return tree;
    } else if constexpr (IsLeft && (KeepsRows<N> || IsMapOfProducts<N>)) {
      return bind_held<T, N::rank>(node, slots);
    } else if constexpr (!IsComputedByMap<N>) {
      store(this->evaluation, node, *this->next++);
      return Input<T>{};
    } else if constexpr (!IsLeft && is_quantized<N>) {
      slots.scales = store_quantized(this->evaluation, node, this->next[0], &this->next[1]);
      slots.element_size = sizeof(QuantizedValue);
      slots.launches = 1;
      this->next += QuantizedInput::slots;
      return QuantizedInput{};
    } else if constexpr (!IsLeft && is_cast_input<TreeOf<Device, N>, T>) {
      const auto tree = at<0>(detail::bind(static_cast<Binder<Device>&>(*this), node).arguments);
      slots.element_size = sizeof(typename decltype(tree)::stored);
      slots.launches = 1;
      return tree;
    } else {
      return bind_held<T, -1>(node, slots);
    }
  }

  /// With `is_evaluated`, the caller has the value in memory, and sets the operand's own slot.
  template <class T, int InnerRank, class N>
  auto bind_held(const N& node, FactorSlots& slots, bool is_evaluated = false) {
    const bool holds = !is_evaluated && level < shared.held_levels;
    auto binder = inner<InnerRank>(holds, level + 1, slots.first);
    const auto tree = [&] {
      if constexpr (KeepsRows<N>) {
        return bind_in_row<N, N::rank>(binder, node);
      } else {
        return detail::bind(binder, node);
      }
    }();
    using Tree = std::remove_const_t<decltype(tree)>;
    this->next = binder.next;
    if (!holds) clear_from(slots.first);
    slots.own = slot();
    slots.launches = std::same_as<StageOf<N>, AsGemm> ? 0 : 1;
    slots.work = work_of<Tree>();
    if (is_evaluated) slots = {slots.own, slots.own, sizeof(T), 0, {}};
    if (holds || is_evaluated) {
      set_step(*this->next++, 0);
    } else {
      store(this->evaluation, node, *this->next++);
    }
    return HeldOperand<T, Tree>{tree};
  }
};

}  // namespace sinter::detail
