#pragma once

#include <cstring>

#include "sinter/host/convolution/correlation.hpp"
#include "sinter/host/convolution/row_copies.hpp"
#include "sinter/host/memory.hpp"
#include "sinter/host/strided_copy.hpp"

// The cells under a block of windows, with their padding, laid out so that each tap of all the windows is one run of
// memory. Kernels then read a tap in vectors at a fixed offset, whatever the strides, padding and dilation.
//
// A channel has a *plane* for each phase of the stride, and the taps of one phase read the same plane, shifted. That
// needs a margin after each row and image, whose positions a kernel computes in vain. Where those would be too many,
// each tap along that axis gets a plane of its own instead.

namespace sinter::detail::host::convolution {

/// How the taps along one axis share planes.
struct AxisPlanes {
  AxisPlanes(const Window& window, bool shares) {
    const Index divisor = common_divisor(window.stride, window.dilation);
    count = shares ? smaller(window.size, window.stride / divisor) : window.size;
    shift = window.dilation / divisor;
    margin = (window.size - 1) / count * shift;
  }

  /// Tap t reads plane `t % count`, from its cell `t / count * shift` on.
  Index count;
  Index shift;
  Index margin;
};

/// Where the cells of one channel lie, for blocks up to a given one.
struct WindowLayout {
  WindowLayout(const Sweep (&sweeps)[2], const Block& largest, bool shares_rows, bool shares_columns)
      : rows(sweeps[0].window, shares_rows), columns(sweeps[1].window, shares_columns), block(largest) {}

  Index pitch() const { return block.columns.count + columns.margin; }
  Index image_pitch() const { return (block.rows.count + rows.margin) * pitch(); }
  Index plane_size() const { return round_up(block.images.count * image_pitch(), plane_granule); }
  /// From the first position of a block to its last, with the margins between.
  Index run_length(const Block& part) const {
    return (part.images.count - 1) * image_pitch() + (part.rows.count - 1) * pitch() + part.columns.count;
  }

  /// An estimate for staging a channel and multiplying it so many times. In double, as a bad layout could overflow.
  double cycles(Index multiplications) const {
    const auto real = [](Index count) { return static_cast<double>(count); };
    const double all_rows = real(block.images.count) * real(block.rows.count + rows.margin);
    const double positions = (all_rows - real(rows.margin)) * real(pitch()) - real(columns.margin);
    return real(rows.count * columns.count) * all_rows *
               (tuning::staged_row_cycles + real(pitch()) * tuning::staged_cell_cycles) +
           real(multiplications) * positions * tuning::multiply_add_cycles;
  }

  AxisPlanes rows;
  AxisPlanes columns;
  Block block;
  /// Planes are padded with zeros to a multiple of this.
  Index plane_granule = 1;
};

template <class R>
WindowLayout cheapest_layout(const Correlation<R>& work, const Block& largest) {
  const Index multiplications = work.outputs * work.taps();
  WindowLayout best(work.sweeps, largest, false, false);
  for (const unsigned shared : {1U, 2U, 3U}) {
    const WindowLayout next(work.sweeps, largest, (shared & 1U) != 0, (shared & 2U) != 0);
    if (next.cycles(multiplications) < best.cycles(multiplications)) best = next;
  }
  return best;
}

inline namespace SINTER_HOST_LOOPS {

/// A layout for as many channels as suit the cache. Threads share it, and each stages into a buffer of its own.
template <class R>
class StagedWindows {
 public:
  [[gnu::noinline]] StagedWindows(const Correlation<R>& work, const WindowLayout& its_layout)
      : layout(its_layout),
        channel_size(odd_lines<R>(layout.rows.count * layout.columns.count * layout.plane_size())),
        pass_channels(even_part(work.inputs, tuning::staged_bytes / Index{sizeof(R)} / channel_size)),
        work_(work),
        table_(static_cast<std::size_t>(pass_channels * work.taps()) * sizeof(Index)) {
    auto* offset = static_cast<Index*>(table_.data());
    const AxisPlanes& rows = layout.rows;
    const AxisPlanes& columns = layout.columns;
    for (Index r = 0; r < work.sweeps[0].window.size; ++r) {
      for (Index s = 0; s < work.sweeps[1].window.size; ++s) {
        *offset++ = (r % rows.count * columns.count + s % columns.count) * layout.plane_size() +
                    r / rows.count * rows.shift * layout.pitch() + s / columns.count * columns.shift;
      }
    }
    const Index taps = work.taps();
    for (Index i = taps; i < pass_channels * taps; ++i, ++offset) *offset = offset[-taps] + channel_size;
  }

  /// Where the run of each tap of each channel begins, in the order of a weight's elements.
  const Index* offsets() const { return static_cast<const Index*>(table_.data()); }

  /// The size of a buffer, with room for the last vector of a run.
  Index buffer_size(Index channels) const { return channels * channel_size + cache_line_bytes / Index{sizeof(R)}; }
  /// Writes the padding, which then serves all channels of one block.
  void clear(R* buffer, Index channels) const {
    std::memset(buffer, 0, static_cast<std::size_t>(buffer_size(channels)) * sizeof(R));
  }

  /// Copies the cells that lie in the source.
  [[gnu::noinline]] void stage(const Block& block, Range channels, R* buffer) const {
    const Sweep& down = work_.sweeps[0];
    const Sweep& across = work_.sweeps[1];
    const Index* strides = work_.source.strides;
    for (Index r = 0; r < layout.rows.count; ++r) {
      const Range rows = down.inside({block.rows.first, block.rows.count + layout.rows.margin}, r);
      for (Index s = 0; s < layout.columns.count; ++s, buffer += layout.plane_size()) {
        const Range columns = across.inside({block.columns.first, block.columns.count + layout.columns.margin}, s);
        if (rows.count == 0 || columns.count == 0) continue;
        const Strided<R> from{
            work_.source.from(block.images.first, channels.first, down.window.cell(block.rows.first + rows.first, r),
                              across.window.cell(block.columns.first + columns.first, s)),
            {strides[0], strides[1], rows.count > 1 ? strides[2] * down.window.stride : 0,
             columns.count > 1 ? strides[3] * across.window.stride : 0}};
        copy_rows(from, {block.images.count, channels.count, rows.count, columns.count},
                  buffer + rows.first * layout.pitch() + columns.first,
                  {layout.image_pitch(), channel_size, layout.pitch()});
      }
    }
  }

  const WindowLayout layout;
  const Index channel_size;
  /// How many channels of a group are staged at once.
  const Index pass_channels;

 private:
  const Correlation<R>& work_;
  const Scratch table_;
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::convolution
