#pragma once

#include <cstring>

#include "sinter/core/math.hpp"
#include "sinter/host/convolution/kernels.hpp"
#include "sinter/host/convolution/staged_windows.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::convolution {
inline namespace SINTER_HOST_LOOPS {

/// The gradient of a correlation's weights: the dot product of each channel of its results' gradient with each tap of
/// the staged windows. One task takes an element through all blocks in order, so threads change no result.
template <class R>
class WeightSums {
 public:
  /// The sums are row-major, and hold zeros.
  static void add(const Correlation<R>& work, const Strided<R>& results, R* sums) {
    const Blocks blocks = work.blocks(tuning::dot_block_positions);
    const WindowLayout layout = cheapest_layout(work, blocks[0]);
    WeightSums(work, results, blocks, layout, sums).run();

    // The margins of a layout, and the cells that the last vector of a run takes from the next plane, count as results
    // of 0. That turns an infinite cell into NaN for taps that never see it.
    const Index count = work.groups * work.outputs * work.depth();
    if (!has_nan(sums, count)) return;
    std::memset(sums, 0, static_cast<std::size_t>(count) * sizeof(R));
    WindowLayout separate(work.sweeps, blocks[0], false, false);
    separate.plane_granule = cache_line_bytes / Index{sizeof(R)};
    WeightSums(work, results, blocks, separate, sums).run();
  }

 private:
  WeightSums(const Correlation<R>& work, const Strided<R>& results, const Blocks& blocks, const WindowLayout& layout,
             R* sums)
      : work_(work),
        results_(results),
        blocks_(blocks),
        kernels_(best_strip_kernels<Dotting, R>()),
        windows_(work, layout),
        strip_stride_(odd_lines<R>(layout.run_length(blocks[0]))),
        sums_(sums) {}

  static bool has_nan(const R* sums, Index count) {
    constexpr int lanes = 16;
    int found[lanes] = {};
    Index i = 0;
    for (; i + lanes <= count; i += lanes) {
      SINTER_SIMD_LOOP
      for (int lane = 0; lane < lanes; ++lane) found[lane] |= static_cast<int>(math::isnan(sums[i + lane]));
    }
    for (; i < count; ++i) found[0] |= static_cast<int>(math::isnan(sums[i]));
    for (int lane = 1; lane < lanes; ++lane) found[0] |= found[lane];
    return found[0] != 0;
  }

  [[gnu::noinline]] void run() const {
    const Index passes = divide_up(work_.inputs, windows_.pass_channels);
    share_out(work_.threads(), work_.groups * passes, work_.outputs, strip_rows(), [&](Index item, Range outputs) {
      const Index first = item % passes * windows_.pass_channels;
      run_part(item / passes, {first, smaller(windows_.pass_channels, work_.inputs - first)}, outputs);
    });
  }

  Index strip_rows() const { return kernels_.strips[0].rows; }

  void run_part(Index group, Range inputs, Range outputs) const {
    const WindowLayout& layout = windows_.layout;
    const Index staged_size = windows_.buffer_size(inputs.count);
    const Index strip_size = smaller(strip_rows(), outputs.count) * strip_stride_;
    const Scratch scratch(static_cast<std::size_t>(staged_size + strip_size) * sizeof(R));
    R* const staged = static_cast<R*>(scratch.data());
    R* const strip = staged + staged_size;
    for (Index i = 0; i < blocks_.count(); ++i) {
      const Block block = blocks_[i];
      std::memset(staged, 0, static_cast<std::size_t>(staged_size + strip_size) * sizeof(R));
      windows_.stage(block, {group * work_.inputs + inputs.first, inputs.count}, staged);
      for (Index first = outputs.first; first < outputs.end(); first += strip_rows()) {
        const Index channel = group * work_.outputs + first;
        const Index rows = smaller(strip_rows(), outputs.end() - first);
        Strided<R> from = results_;
        from.data = results_.from(block.images.first, channel, block.rows.first, block.columns.first);
        copy_rows(from, {block.images.count, rows, block.rows.count, block.columns.count}, strip,
                  {layout.image_pitch(), strip_stride_, layout.pitch()});
        kernels_.run({staged, windows_.offsets(), inputs.count * work_.taps(),
                      round_up(layout.run_length(block), kernels_.lanes), strip, strip_stride_,
                      sums_ + channel * work_.depth() + inputs.first * work_.taps(), work_.depth(), true},
                     rows);
      }
    }
  }

  const Correlation<R>& work_;
  const Strided<R>& results_;
  const Blocks& blocks_;
  const StripKernels<R> kernels_;
  const StagedWindows<R> windows_;
  const Index strip_stride_;
  R* const sums_;
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::convolution
SINTER_STRICT_FLOAT_END
