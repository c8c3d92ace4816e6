#pragma once

// A fused stage as matrices, rows and columns, before it is cut into tiles.

#include "sinter/cuda/fused/plan.hpp"
#include "sinter/lower/fused_tree.hpp"

namespace sinter::detail::cuda {

/// The operands of a fused stage, with the axes before the last turned into the result's. The slots under a right
/// operand have one more axis than that, whose stride is kept beside them.
class FusedProblem {
 public:
  [[gnu::noinline]] explicit FusedProblem(const Stage<Cuda>& its_stage)
      : stage(its_stage), fusion(*its_stage.fusion), loops_(its_stage.shape, outer_axes) {
    for (const Operand& operand : stage.operands) {
      operands_.push_back(operand);
      line_strides_.push_back(0);
    }
    for (const ProductSlots& product : fusion.products) align_right(product);
    const bool has_loop_to_spare = loops_.count < last_axis;
    loops_.merge(operands(), stage.targets);
    has_rows_ = loops_.count > 0;
    for (const ProductSlots& product : fusion.products) {
      for (int slot = product.right.first; slot <= product.right.own; ++slot)
        has_rows_ = has_rows_ && loops_.stride(operands_[slot], 0) == 0;
      can_run = can_run && product.depth > 0 && product.depth <= longest_axis && product.columns > 0;
    }
    rows = has_rows_ ? loops_.extent(0) : 1;
    matrices = loops_.turns(has_rows_ ? 1 : 0);
    columns = stage.shape[last_axis];
    can_run = can_run && has_loop_to_spare && !fusion.has_extreme_factor && stage.shape.count() > 0;
    for (const Operand& operand : stage.operands)
      can_run = can_run && (operand.source != Source::step || operand.length <= longest_axis);
  }

  OperandList operands() const { return {operands_.begin(), operands_.size()}; }

  bool is_reduction() const { return fusion.ending == Ending::total || fusion.ending == Ending::per_column; }
  /// Whether the stage's own tree needs whole rows.
  bool has_row_steps() const { return !is_reduction() && fusion.work.folds > 0; }

  /// Whether a right operand that is held has its lines along the depth, because what it reads lies that way.
  bool holds_along_depth(const FactorSlots& right) const { return line_strides_[right.own] == holds_columns_as_lines; }

  /// How a product reads an operand from memory. One that is yet to be computed is taken to be packed along the depth.
  [[gnu::noinline]] Factor factor_in_memory(const ProductSlots& product, bool is_left) const {
    const FactorSlots& slots = is_left ? product.left : product.right;
    const Operand& operand = operands_[slots.own];
    const int width = patch_width(product.right.element_size);
    Factor factor{};
    factor.slot = slots.own;
    if (!operand.in_memory()) {
      if (slots.is_computed())
        factor = {nullptr, slots.own, product.depth, 1, false, product.depth % width == 0, false, 0, 0, {}};
      return factor;
    }
    const Index row_stride = has_rows_ ? loops_.stride(operand, 0) : 0;
    factor.data = operand.address();
    factor.line_stride = is_left ? row_stride : operand.strides[last_axis];
    factor.depth_stride = is_left ? operand.strides[last_axis] : line_strides_[slots.own];
    factor.is_across = factor.line_stride == 1 && factor.depth_stride != 1 && (!is_left || width == patch_rows);
    Index bits = factor.is_across ? factor.depth_stride : factor.line_stride;
    for (int loop = has_rows_ ? 1 : 0; loop < loops_.count; ++loop) bits |= loops_.stride(operand, loop);
    bits = bits * operand.element_size | static_cast<Index>(reinterpret_cast<std::uintptr_t>(operand.address()));
    factor.is_wide = (factor.is_across || factor.depth_stride == 1) &&
                     bits % smaller(width * operand.element_size, vector_bytes) == 0;
    // A vector of quantised values must lie in one group.
    if (slots.is_quantized() && slots.scales.group % width != 0) factor.is_wide = false;
    return factor;
  }

  /// Fills a kernel's table.
  [[gnu::noinline]] void write(TableWriter& table, Slot* slots) const {
    table.set_columns(last_axis, columns);
    Loops along_rows = loops_;
    along_rows.count = has_rows_ ? 1 : 0;
    table.add_loops(along_rows, 0);
    table.add_loops(loops_, has_rows_ ? 1 : 0);
    table.choose_width(walk_width, {}, {});
    for (int slot = 0; slot < operands_.size(); ++slot) {
      if (operands_[slot].source == Source::step) continue;
      slots[slot].strides[right_line_loop] = line_strides_[slot];
      slots[slot].is_wide = slots[slot].is_wide && line_strides_[slot] % walk_width == 0;
    }
  }

  const Stage<Cuda>& stage;
  const Fusion<Cuda>& fusion;
  Index matrices;
  Index rows;
  Index columns;
  bool can_run = true;

 private:
  /// A kernel counts the depth and the length of a row in an int.
  static constexpr Index longest_axis = Index{1} << 30;
  /// A held operand has no stride in its own slot, which says this instead.
  static constexpr Index holds_columns_as_lines = -1;

  void align_right(const ProductSlots& product) {
    const FactorSlots& right = product.right;
    const bool is_held = right.is_computed() && !operands_[right.own].in_memory();
    const bool turns = is_held && lies_along_depth({operands_.begin() + right.first, right.own - right.first});
    for (int slot = right.first; slot <= right.own; ++slot) {
      FullShape& strides = operands_[slot].strides;
      if (turns) std::swap(strides[row_axis], strides[last_axis]);
      line_strides_[slot] = std::exchange(strides[row_axis], 0);
      for (int axis = row_axis; product.left_is_vector && axis > 0; --axis) std::swap(strides[axis], strides[axis - 1]);
    }
    if (turns) line_strides_[right.own] = holds_columns_as_lines;
    // Scales are found by the addresses of their values, and take no part in the loops.
    if (right.is_quantized()) operands_[right.own + 1].strides = {};
  }

  static bool lies_along_depth(OperandList operands) {
    const Operand* guide = &heaviest(operands);
    for (const Operand& operand : operands) guide = operand.source == Source::gathered ? &operand : guide;
    return magnitude(guide->strides[row_axis]) == 1;
  }

  SmallVector<Operand, 12> operands_;
  SmallVector<Index, 12> line_strides_;
  Loops loops_;
  /// Whether the first loop is one along which no right operand moves. Otherwise each matrix has one row.
  bool has_rows_;
};

}  // namespace sinter::detail::cuda
