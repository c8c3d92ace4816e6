#pragma once

// Choosing a tile takes longer than a launch, and a program asks about the same few stages again and again.

#include "sinter/lower/fused_tree.hpp"

namespace sinter::detail::cuda {

/// A hash of all that a choice depends on. Two stages with one hash would still both run correctly.
class ChoiceKey {
 public:
  [[gnu::noinline]] ChoiceKey(const Stage<Cuda>& stage, std::initializer_list<Index> settings) {
    const Fusion<Cuda>& fusion = *stage.fusion;
    add(settings);
    add({static_cast<int>(fusion.ending), fusion.work.instructions, fusion.work.folds, fusion.other_launches,
         fusion.has_extreme_factor, fusion.most_held_levels, fusion.rides, fusion.is_flat});
    add(stage.shape);
    for (const OperandList& operands : {stage.operands, stage.targets}) {
      for (const Operand& operand : operands) add(operand);
    }
    for (const ProductSlots& product : fusion.products) {
      add({product.depth, product.columns, product.level, product.scope, product.left_is_vector, product.same_as,
           product.same_left_as, product.is_needed});
      for (const FactorSlots& factor : {product.left, product.right})
        add({factor.first, factor.own, factor.element_size, factor.launches, factor.work.instructions,
             factor.work.folds, factor.scales.group});
    }
    for (const Stage<Cuda>* rider : fusion.riders) add({static_cast<Index>(ChoiceKey(*rider, {}).value())});
  }

  std::uint64_t value() const { return value_; }

 private:
  [[gnu::noinline]] void add(const Index* numbers, std::size_t count) {
    constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    for (std::size_t i = 0; i < count; ++i) {
      value_ = (value_ ^ static_cast<std::uint64_t>(numbers[i])) * golden_ratio;
      value_ ^= value_ >> 32U;
    }
  }
  void add(std::initializer_list<Index> numbers) { add(numbers.begin(), numbers.size()); }

  /// Leading axes of size 1 are left out.
  int add(const FullShape& shape) {
    int rank = max_rank;
    while (rank > 0 && shape[max_rank - rank] == 1) --rank;
    add(shape.dims(rank).values, static_cast<std::size_t>(rank));
    return rank;
  }

  void add(const Operand& operand) {
    constexpr std::uintptr_t vector_alignment = 16;
    const int rank = add(operand.shape);
    add(operand.strides.dims(rank).values, static_cast<std::size_t>(rank));
    const auto misalignment =
        operand.in_memory() ? reinterpret_cast<std::uintptr_t>(operand.address()) % vector_alignment : 0;
    add({rank, static_cast<int>(operand.source), operand.element_size, operand.length,
         static_cast<Index>(misalignment)});
  }

  std::uint64_t value_ = 1;
};

struct RememberedChoice {
  std::uint64_t key = 0;
  FusionChoice choice;
};

/// The place for a key among this thread's choices. It holds only what would be found again, so each library has its
/// own.
inline RememberedChoice& remembered_place(const ChoiceKey& key) {
  constexpr std::uint64_t places = 128;
  static thread_local constinit RememberedChoice choices[places];
  return choices[key.value() % places];
}

}  // namespace sinter::detail::cuda
