#pragma once

#include "sinter/host/convolution/kernels.hpp"
#include "sinter/host/convolution/result_map.hpp"
#include "sinter/host/convolution/staged_windows.hpp"

namespace sinter::detail::host::convolution {
inline namespace SINTER_HOST_LOOPS {

/// A correlation as weights @ windows, with lanes along the positions, so that any number of channels fills them. From
/// the outside in: blocks of positions, passes over the input channels, and batches of output channels for the map.
template <class R>
class DirectCorrelation {
 public:
  DirectCorrelation(const Correlation<R>& work, const ResultMap& map)
      : work_(work),
        map_(map),
        kernels_(best_strip_kernels<Multiplying, R>()),
        blocks_(work.blocks(block_positions(work))),
        windows_(work, cheapest_layout(work, blocks_[0])),
        sums_stride_(odd_lines<R>(windows_.layout.run_length(blocks_[0]))),
        is_one_pass_(windows_.pass_channels == work.inputs),
        mapped_channels_(round_up(divide_up(tuning::mapped_sums, sums_stride_), tuning::channel_granule)) {
    if (!is_one_pass_) return;
    const Index group_size = larger(work.inputs * windows_.channel_size, work.outputs * sums_stride_);
    groups_at_once_ = smaller(larger(tuning::mapped_sums / group_size, 1), work.groups);
    mapped_channels_ = groups_at_once_ > 1 ? groups_at_once_ * work.outputs : smaller(mapped_channels_, work.outputs);
  }

  void run() const {
    share_out(work_.threads(), blocks_.count(), work_.groups * work_.outputs, dense::short_tile_rows,
              [this](Index block, Range channels) { run_block(blocks_[block], channels); });
  }

 private:
  struct Buffers {
    R* staged;
    R* sums;
    /// The sums without the positions in the margins.
    R* results;
    R* weights;
    /// The windows of the positions that fill no vector, and the dot products of one with some filters.
    R* last_windows;
    R* dots;
  };

  static bool has_packed_filters(const Correlation<R>& work) {
    const Index* strides = work.weights.strides;
    const Index width = work.sweeps[1].window.size;
    return (width == 1 || strides[3] == 1) && (work.sweeps[0].window.size == 1 || strides[2] == width) &&
           (work.inputs == 1 || strides[1] == work.taps());
  }

  static Index block_positions(const Correlation<R>& work) {
    const Index planes = AxisPlanes(work.sweeps[0].window, true).count * AxisPlanes(work.sweeps[1].window, true).count;
    const Index fitting = tuning::staged_bytes / Index{sizeof(R)} / larger(work.inputs * planes, work.outputs);
    const Index least = tuning::least_block_positions * (has_packed_filters(work) ? 1 : 2);
    return smaller(larger(fitting, least), tuning::most_block_positions);
  }

  [[gnu::noinline]] void run_block(const Block& block, Range channels) const {
    const Index staged_channels = groups_at_once_ * windows_.pass_channels;
    const Index staged = windows_.buffer_size(staged_channels);
    const Index results = mapped_channels_ * sums_stride_;
    const Index sums = is_one_pass_ ? results : smaller(channels.count, work_.outputs) * sums_stride_;
    const Index weights = mapped_channels_ * windows_.pass_channels * work_.taps();
    const Index last_windows = tuning::most_dotted_positions * windows_.pass_channels * work_.taps();
    const Index size = staged + sums + results + weights + last_windows + mapped_channels_ + dense::dots_together;
    const Scratch scratch(static_cast<std::size_t>(size) * sizeof(R));
    R* next = static_cast<R*>(scratch.data());
    const auto take = [&](Index count) { return std::exchange(next, next + count); };
    const Buffers buffers{take(staged), take(sums), take(results), take(weights), take(last_windows), next};
    windows_.clear(buffers.staged, staged_channels);
    for (Index first = channels.first; first < channels.end();) {
      const Index end = smaller((first / work_.outputs + groups_at_once_) * work_.outputs, channels.end());
      run_groups(block, {first, end - first}, buffers);
      first = end;
    }
  }

  /// The output channels lie in one group, or in several small ones that are staged together.
  void run_groups(const Block& block, Range channels, const Buffers& buffers) const {
    const Index first_group = channels.first / work_.outputs;
    const Index more_groups = (channels.end() - 1) / work_.outputs - first_group;
    const Index dotted = dotted_positions(block);
    const Index length = round_up(windows_.layout.run_length(block) - dotted, kernels_.lanes);
    for (Index done = 0; done < work_.inputs; done += windows_.pass_channels) {
      const Range inputs{done, smaller(windows_.pass_channels, work_.inputs - done)};
      windows_.stage(block, {first_group * work_.inputs + done, more_groups * work_.inputs + inputs.count},
                     buffers.staged);
      const Index depth = inputs.count * work_.taps();
      for (Index position = 0; position < dotted; ++position) {
        for (Index term = 0; term < depth; ++term)
          buffers.last_windows[position * depth + term] = buffers.staged[windows_.offsets()[term] + length + position];
      }
      for (Index first = channels.first; first < channels.end(); first += mapped_channels_) {
        const Range mapped{first, smaller(mapped_channels_, channels.end() - first)};
        R* const sums = buffers.sums + (is_one_pass_ ? 0 : (first - channels.first) * sums_stride_);
        for (Index channel = first, group = first / work_.outputs; channel < mapped.end(); ++group) {
          const Range rows{channel - group * work_.outputs,
                           smaller((group + 1) * work_.outputs, mapped.end()) - channel};
          const dense::Matrix<R> weights = weights_of(group, rows, inputs, buffers.weights);
          const WindowProduct<R> product{buffers.staged + (group - first_group) * work_.inputs * windows_.channel_size,
                                         windows_.offsets(),
                                         depth,
                                         length,
                                         weights.data,
                                         weights.row_stride,
                                         sums + (channel - first) * sums_stride_,
                                         sums_stride_,
                                         done > 0};
          kernels_.run(product, rows.count);
          for (Index position = 0; position < dotted; ++position) add_dots(product, rows.count, position, buffers);
          channel += rows.count;
        }
        if (inputs.end() == work_.inputs) finish(block, mapped, sums, buffers.results);
      }
    }
  }

  /// The last few positions of a small map, such as the 49th of 7 x 7, would leave a vector nearly empty.
  Index dotted_positions(const Block& block) const {
    const Index length = windows_.layout.run_length(block);
    const Index rest = length % kernels_.lanes;
    const bool pays = groups_at_once_ == 1 && work_.depth() >= tuning::least_dotted_depth && rest < length &&
                      length < tuning::least_block_positions;
    return pays && rest <= smaller(tuning::most_dotted_positions, kernels_.lanes / 8) ? rest : 0;
  }

  /// Computes one of those as dot products, with lanes along the terms.
  static void add_dots(const WindowProduct<R>& product, Index rows, Index position, const Buffers& buffers) {
    const dense::Reader<R>& reader = dense::best_kernels<R>().reader;
    std::memset(buffers.dots, 0, static_cast<std::size_t>(rows + dense::dots_together) * sizeof(R));
    reader.dot_columns(buffers.last_windows + position * product.offset_count,
                       {reinterpret_cast<const char*>(product.left), 1, product.left_stride, &reader},
                       product.offset_count, rows, buffers.dots);
    for (Index row = 0; row < rows; ++row) {
      R& sum = product.sums[row * product.sums_stride + product.length + position];
      sum = product.continues ? sum + buffers.dots[row] : buffers.dots[row];
    }
  }

  /// Some filters of a group as packed rows: where they lie if they are so, and otherwise in the buffer.
  dense::Matrix<R> weights_of(Index group, Range outputs, Range inputs, R* buffer) const {
    const Index* strides = work_.weights.strides;
    const Index height = work_.sweeps[0].window.size;
    const Index width = work_.sweeps[1].window.size;
    const R* first = work_.weights.from(outputs.first, inputs.first, 0, 0) + group * work_.weights_group_stride;
    if (has_packed_filters(work_)) return {first, strides[0], 1};
    const Index depth = inputs.count * height * width;
    for (Index input = 0, term = 0; input < inputs.count; ++input) {
      for (Index row = 0; row < height; ++row) {
        for (Index column = 0; column < width; ++column, ++term) {
          const R* from = first + input * strides[1] + row * strides[2] + column * strides[3];
          const Index stride = strides[0];
          SINTER_UNROLL(4)
          for (Index output = 0; output < outputs.count; ++output)
            buffer[output * depth + term] = from[output * stride];
        }
      }
    }
    return {buffer, depth, 1};
  }

  void finish(const Block& block, Range channels, const R* sums, R* results) const {
    const WindowLayout& layout = windows_.layout;
    const Strided<R> spaced{sums, {layout.image_pitch(), sums_stride_, layout.pitch(), 1}};
    if (block.rows.count == 1 || layout.pitch() == block.columns.count) return map_.run(block, channels, spaced);
    const Index width = block.columns.count;
    const Index cells = block.rows.count * width;
    copy_rows(spaced, {block.images.count, channels.count, block.rows.count, width}, results,
              {channels.count * cells, cells, width});
    map_.run(block, channels, Strided<R>{results, {channels.count * cells, cells, width, 1}});
  }

  const Correlation<R>& work_;
  const ResultMap& map_;
  const StripKernels<R> kernels_;
  const Blocks blocks_;
  const StagedWindows<R> windows_;
  const Index sums_stride_;
  const bool is_one_pass_;
  Index mapped_channels_;
  Index groups_at_once_ = 1;
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::convolution
