#pragma once

#include "sinter/host/convolution/tuning.hpp"
#include "sinter/host/threads.hpp"
#include "sinter/lower/operand.hpp"
#include "sinter/ops/convolution_problem.hpp"

// The one form in which Host computes a convolution: each result is a weighted sum over a window of a source. A
// transposed convolution is one such correlation for each phase of its stride.

namespace sinter::detail::host::convolution {

constexpr Index round_up(Index count, Index step) { return divide_up(count, step) * step; }
/// The size of the fewest equal parts of `count` that have at most `most` each.
constexpr Index even_part(Index count, Index most) { return divide_up(count, divide_up(count, larger(most, 1))); }

/// A size of whole cache lines, and an odd number of them, so that rows this far apart spread over all sets of a cache.
template <class R>
constexpr Index odd_lines(Index elements) {
  constexpr Index line = cache_line_bytes / Index{sizeof(R)};
  return (divide_up(elements, line) | 1) * line;
}

/// Elements under four strides.
template <class R>
struct Strided {
  const R* from(Index i, Index j, Index row, Index column) const {
    return data + i * strides[0] + j * strides[1] + row * strides[2] + column * strides[3];
  }

  const R* data;
  Index strides[4];
};

/// Consecutive positions along one axis.
struct Range {
  Index end() const { return first + count; }

  Index first;
  Index count;
};

/// One axis of a correlation: `count` windows slide over a source of this length.
struct Sweep {
  /// Of the windows in `range`, those whose tap lies in the source. They are counted from the range's first.
  Range inside(Range range, Index tap) const {
    const Index start = window.cell(range.first, tap);
    const Index first = start < 0 ? divide_up(-start, window.stride) : 0;
    const Index end = start < length ? smaller(divide_up(length - start, window.stride), range.count) : 0;
    return {first, larger(end - first, 0)};
  }

  Index count;
  Index length;
  Window window;
};

/// The positions of a result that are computed together.
struct Block {
  Index positions() const { return images.count * rows.count * columns.count; }

  Range images;
  Range rows;
  Range columns;
};

/// Cuts images into blocks of up to `most` positions: several images, several rows of one, or a part of a row.
class Blocks {
 public:
  Blocks(Index images, Index rows, Index columns, Index most) : whole_{images, rows, columns} {
    for (int axis = 2; axis >= 0; --axis) {
      part_[axis] = even_part(whole_[axis], most);
      counts_[axis] = divide_up(whole_[axis], part_[axis]);
      most /= whole_[axis];
    }
  }

  Index count() const { return counts_[0] * counts_[1] * counts_[2]; }
  /// The first is as large as any.
  Block operator[](Index i) const {
    return {range(0, i / counts_[2] / counts_[1]), range(1, i / counts_[2] % counts_[1]), range(2, i % counts_[2])};
  }

 private:
  Range range(int axis, Index i) const {
    return {i * part_[axis], smaller(part_[axis], whole_[axis] - i * part_[axis])};
  }

  Index whole_[3];
  Index part_[3] = {};
  Index counts_[3] = {};
};

template <class R>
struct Correlation {
  Index taps() const { return sweeps[0].window.size * sweeps[1].window.size; }
  /// The terms of one sum.
  Index depth() const { return inputs * taps(); }
  Blocks blocks(Index most_positions) const { return {batch, sweeps[0].count, sweeps[1].count, most_positions}; }

  /// The weights of an output channel, which is counted through all groups.
  const R* filter(Index channel) const {
    return weights.from(channel % outputs, 0, 0, 0) + channel / outputs * weights_group_stride;
  }

  /// The threads that its work is worth.
  Index threads() const {
    const double terms = static_cast<double>(batch * groups * outputs * sweeps[0].count * sweeps[1].count) *
                         static_cast<double>(depth());
    const double worth = terms / tuning::terms_worth_a_thread;
    const int available = worth < 2 ? 1 : thread_count();
    return worth < available ? larger(static_cast<Index>(worth), 1) : available;
  }

  Index batch;
  Index groups;
  /// The channels of one group.
  Index inputs;
  Index outputs;
  Sweep sweeps[2];
  /// [batch, groups * inputs, rows, columns].
  Strided<R> source;
  /// [outputs, inputs, rows, columns] for each group.
  Strided<R> weights;
  Index weights_group_stride;
};

/// Calls `work(item, channels)` on the threads that a correlation is worth. Where the items are too few to even out the
/// load, the channels of each are cut between multiples of `granule`.
template <class Work>
void share_out(Index threads, Index items, Index channels, Index granule, const Work& work) {
  const bool is_even = items >= tuning::whole_blocks_per_thread * threads;
  const Index size = round_up(divide_up(channels, is_even ? 1 : threads / common_divisor(items, threads)), granule);
  const Index parts = divide_up(channels, size);
  const auto run = [&](Index task) {
    const Index first = task % parts * size;
    work(task / parts, Range{first, smaller(size, channels - first)});
  };
  if (threads > 1) return parallel_for(items * parts, run);
  for (Index task = 0; task < items * parts; ++task) run(task);
}

template <class R>
Correlation<R> forward_correlation(const ConvolutionProblem& problem, const Strided<R>& input,
                                   const Strided<R>& weight) {
  return {problem.batch,
          problem.groups,
          problem.input_channels,
          problem.output_channels,
          {{problem.output_size[0], problem.input_size[0], problem.windows[0]},
           {problem.output_size[1], problem.input_size[1], problem.windows[1]}},
          input,
          weight,
          problem.output_channels * weight.strides[0]};
}

/// The correlation that gives the cells `phase[axis] + i * stride` of the input. Only some taps reach those cells, and
/// they come in reverse order, so that they go forwards over the output.
template <class R>
Correlation<R> transposed_correlation(const ConvolutionProblem& problem, const Strided<R>& weight,
                                      const Strided<R>& output, const Index (&phase)[2]) {
  Correlation<R> found{problem.batch,
                       problem.groups,
                       problem.output_channels,
                       problem.input_channels,
                       {},
                       output,
                       {weight.data, {weight.strides[1], weight.strides[0]}},
                       problem.output_channels * weight.strides[0]};
  for (int axis = 0; axis < 2; ++axis) {
    const Window& window = problem.windows[axis];
    const Index divisor = common_divisor(window.stride, window.dilation);
    const Index tap_step = window.stride / divisor;
    Index last_tap = window.size - 1;
    while (last_tap >= 0 && (window.cell(0, last_tap) - phase[axis]) % window.stride != 0) --last_tap;
    Sweep& sweep = found.sweeps[axis] = {
        divide_up(problem.input_size[axis] - phase[axis], window.stride), problem.output_size[axis], {.size = 0}};
    if (last_tap < 0) continue;
    sweep.window = {.size = last_tap / tap_step + 1,
                    .padding = (window.cell(0, last_tap) - phase[axis]) / window.stride,
                    .dilation = window.dilation / divisor};
    found.weights.data += last_tap * weight.strides[2 + axis];
    found.weights.strides[2 + axis] = sweep.window.size > 1 ? -tap_step * weight.strides[2 + axis] : 0;
  }
  return found;
}

}  // namespace sinter::detail::host::convolution
