#pragma once

#include "sinter/host/convolution/correlation.hpp"
#include "sinter/host/map.hpp"

namespace sinter::detail::host::convolution {
inline namespace SINTER_HOST_LOOPS {

/// Runs the map after a convolution on blocks of sums, while those are in cache.
class ResultMap {
 public:
  static constexpr int image_axis = max_rank - 4;
  static constexpr int channel_axis = max_rank - 3;

  [[gnu::noinline]] ResultMap(const MapKernel& kernel, const Stage<Host>& map)
      : kernel_(kernel),
        input_count_(map.operands.count),
        sums_slot_(static_cast<int>(map.folded.first - map.operands.first)) {
    for (const Operand& operand : map.operands) slots_.push_back(operand);
    for (const Operand& target : map.targets) slots_.push_back(target);
  }

  /// From now on, position i along one of the eight axes stands for `first + i * step`.
  void take_every(int axis, Index first, Index step) {
    for (Operand& slot : slots_) {
      slot.origin += first * slot.strides[axis];
      slot.strides[axis] *= step;
    }
  }

  /// `sums` begins with the first channel and position of the block.
  template <class R>
  [[gnu::noinline]] void run(const Block& block, Range channels, const Strided<R>& sums) const {
    SmallVector<Operand, 12> moved;
    for (const Operand& slot : slots_) {
      moved.push_back(slot);
      moved[moved.size() - 1].origin +=
          block.images.first * slot.strides[image_axis] + channels.first * slot.strides[channel_axis] +
          block.rows.first * slot.strides[row_axis] + block.columns.first * slot.strides[last_axis];
    }
    const Index sizes[] = {block.images.count, channels.count, block.rows.count, block.columns.count};
    set_operand(moved[sums_slot_], Source::memory, sizeof(R), nullptr, const_cast<R*>(sums.data), {sizes, 4},
                sums.strides);
    const OperandList operands{moved.begin(), input_count_};
    const OperandList targets{moved.begin() + input_count_, moved.size() - input_count_};

    const FullShape& shape = moved[sums_slot_].shape;
    Loops cells(shape, 1U << row_axis | 1U << last_axis);
    cells.merge(operands, targets);
    // The rows of a tile are channels, unless one stride cannot walk a channel and there are more rows than those.
    const bool by_channel = cells.count > 1 && block.rows.count > channels.count;
    const Loops outer(shape, 1U << image_axis | (by_channel ? 1U << channel_axis : 0));
    const Loops rows(shape, 1U << (by_channel ? row_axis : channel_axis));
    const Loops columns = by_channel ? Loops(shape, 1U << last_axis) : cells;
    const Tile tile{{&rows, 0, 0, rows.turns()}, {&columns, 0, 0, columns.turns()}, is_short_row(columns.turns())};
    for (Index i = 0; i < outer.extent(1); ++i) {
      for (Index j = 0; j < outer.extent(0); ++j) {
        map_tile(kernel_, operands, targets, tile);
        for (Operand& slot : moved) slot.origin += outer.stride(slot, 0);
      }
      for (Operand& slot : moved) slot.origin += outer.stride(slot, 1) - outer.extent(0) * outer.stride(slot, 0);
    }
  }

 private:
  MapKernel kernel_;
  int input_count_;
  int sums_slot_;
  /// The map's operands, and then its targets.
  SmallVector<Operand, 12> slots_;
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::convolution
