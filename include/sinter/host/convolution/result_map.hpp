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
        sums_slot_(static_cast<int>(map.folded.first - map.operands.first)),
        table_(static_cast<std::size_t>(input_count_ + map.targets.count) * sizeof(Operand)),
        slots_{static_cast<Operand*>(table_.data()), input_count_ + map.targets.count} {
    for (int i = 0; i < slots_.count; ++i)
      slots_[i] = i < input_count_ ? map.operands[i] : map.targets[i - input_count_];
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
    const std::size_t bytes = static_cast<std::size_t>(slots_.count) * sizeof(Operand);
    const Scratch table(bytes);
    const OperandList moved{static_cast<Operand*>(std::memcpy(table.data(), slots_.first, bytes)), slots_.count};
    for (Operand& slot : moved) {
      slot.origin += block.images.first * slot.strides[image_axis] + channels.first * slot.strides[channel_axis] +
                     block.rows.first * slot.strides[row_axis] + block.columns.first * slot.strides[last_axis];
    }
    const Index sizes[] = {block.images.count, channels.count, block.rows.count, block.columns.count};
    set_operand(moved[sums_slot_], Source::memory, sizeof(R), nullptr, const_cast<R*>(sums.data), {sizes, 4},
                sums.strides);
    const OperandList operands{moved.begin(), input_count_};
    const OperandList targets{moved.begin() + input_count_, moved.count - input_count_};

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
  Scratch table_;
  /// The map's operands, and then its targets.
  OperandList slots_;
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::convolution
