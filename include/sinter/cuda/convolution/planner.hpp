#pragma once

// Turns a convolution stage into a WindowPlan: first the product, then the kernel and its blocks. It looks at nothing
// but shapes and strides, so sums group alike on every GPU.

#include "sinter/cuda/convolution/plan.hpp"
#include "sinter/stages/convolution.hpp"

namespace sinter::detail::cuda {

class WindowPlanner {
 public:
  [[gnu::noinline]] WindowPlanner(const ConvolutionStage<Cuda>& stage, ConvolutionPart result, WindowPlan& plan)
      : problem_(stage.problem),
        result_(result),
        plain_(stage.factor(result == ConvolutionPart::input ? 0 : 1)),
        windowed_(stage.factor(result == ConvolutionPart::input ? 1 : 0)),
        plan_(plan) {
    plan_axis(plan.y, 0);
    plan_axis(plan.x, 1);
    plan_channels();
    depth_ = plan.outer_depth * plan.y.depths[0].value * plan.x.depths[0].value;
    phases_ = plan.y.phases.value * plan.x.phases.value;
    plan_tiled();
    is_direct_ = direct_instructions() < tiled_instructions() || depth_ / plan.pieces.value > longest_reach;
    if (is_direct_) plan_direct();
  }

  bool is_direct() const { return is_direct_; }
  Index blocks() const { return phases_ * plan_.tiles.value * plan_.pieces.value; }

  /// The sums that blocks leave for one another.
  Index partial_sums() const {
    const int in_block = is_direct_ ? epilogue_rows * block_threads >> plan_.depth_bits : window_tile * window_tile;
    return plan_.pieces.value > 1 ? blocks() * in_block : 0;
  }

  /// Fills the table of the stage's map.
  [[gnu::noinline]] void write(TableWriter& table) const {
    table.set_columns(gives_weight() ? outer_axis : channel_axis, plan_.all_rows);
    for (const int axis : {gives_weight() ? channel_axis : outer_axis, y_axis, x_axis}) {
      FullShape only_that = single_element;
      only_that[axis] = 2;
      table.add_loops(Loops(only_that, all_axes), 0);
    }
    const bool are_rows_aligned = is_direct_ || problem_.groups == 1 || plan_.rows.value % epilogue_rows == 0;
    if (are_rows_aligned) table.choose_width(epilogue_rows, {}, {});
  }

 private:
  static constexpr int outer_axis = ConvolutionStage<Cuda>::first_axis;
  static constexpr int channel_axis = outer_axis + 1, y_axis = outer_axis + 2, x_axis = outer_axis + 3;
  /// The kernels count along an axis, and along a piece of a tile's depth, in 32 bits.
  static constexpr Index longest_reach = Index{1} << 30;

  // Warp instructions, as counted in the kernels' code. Of the direct kernel, for each warp and each of its depths:
  static constexpr double direct_setup = 450, direct_depth = 35;
  // Of the tiled one, for each block and each granule of its depth. A tile of few rows multiplies with half its warps.
  static constexpr double tile_setup = 6000, granule_loads = 1400, granule_half_product = 2200;
  /// The time in which the last block reads one more tile of partial sums, in instructions.
  static constexpr double tile_merge = 1000;
  /// Fewer depths would not repay a thread of the direct kernel for adding up its sum with others.
  static constexpr Index fewest_direct_depths = 8;

  bool gives_weight() const { return result_ == ConvolutionPart::weight; }
  bool is_transposed() const { return result_ == ConvolutionPart::input; }

  static Index stride_of(const Operand& factor, int axis) { return factor.strides[axis] * factor.element_size; }

  void plan_axis(WindowAxis& axis, int number) const {
    Window window = problem_.windows[number];
    const Index inputs = problem_.input_size[number];
    const Index outputs = problem_.output_size[number];
    const Index reach = larger(inputs, (outputs - 1) * window.stride) + window.padding + window.span();
    if (reach > longest_reach) {
      fail<ShapeError>({"convolution: on a GPU, an axis with its padding and kernel may span at most ", longest_reach,
                        " cells, but this one spans ", reach, ". Split it"});
    }
    // A step that is never taken may be huge.
    if (outputs == 1) window.stride = 1;
    if (window.size == 1) window.dilation = 1;
    axis.windowed_stride = stride_of(windowed_, y_axis + number);
    axis.plain_stride = stride_of(plain_, y_axis + number);
    if (is_transposed()) return plan_phases(axis, window, inputs, outputs);

    axis.windowed_size = static_cast<int>(inputs);
    axis.result_size = static_cast<int>(gives_weight() ? window.size : outputs);
    axis.columns = Divisor(axis.result_size);
    axis.depths[0] = Divisor(gives_weight() ? outputs : window.size);
    axis.deeper_taps = 1;
    axis.origin = static_cast<int>(-window.padding);
    axis.column_step = static_cast<int>(gives_weight() ? window.dilation : window.stride);
    axis.depth_step = static_cast<int>(gives_weight() ? window.stride : window.dilation);
    axis.phases = axis.spacing = Divisor(1);
  }

  static void plan_phases(WindowAxis& axis, const Window& window, Index results, Index sources) {
    const Index common_factor = common_divisor(window.stride, window.dilation);
    const Index tap_step = window.stride / common_factor;
    const Index most_taps = divide_up(window.size, tap_step);
    const Index padded_strides = divide_up(window.padding, window.stride);
    axis.windowed_size = static_cast<int>(sources);
    axis.result_size = static_cast<int>(results);
    axis.columns = Divisor(divide_up(results, window.stride));
    axis.depths[0] = Divisor(most_taps);
    axis.depths[1] = Divisor(most_taps - 1);
    axis.deeper_taps = static_cast<int>(window.size - (most_taps - 1) * tap_step);
    axis.origin = static_cast<int>(padded_strides);
    axis.column_step = 1;
    axis.depth_step = static_cast<int>(-window.dilation / common_factor);
    axis.phases = Divisor(window.stride);
    axis.spacing = Divisor(common_factor);
    axis.dilation = window.dilation;
    axis.lift = padded_strides * window.stride - window.padding;
    axis.tap_stride = axis.plain_stride;
    axis.plain_stride *= tap_step;
  }

  void plan_channels() {
    const Index rows = is_transposed() ? problem_.input_channels : problem_.output_channels;
    const Index windowed_channels = is_transposed() ? problem_.output_channels : problem_.input_channels;
    const bool are_rows_outer = result_ == ConvolutionPart::output;
    plan_.plain = plain_.address();
    plan_.plain_group_stride = problem_.output_channels * stride_of(plain_, gives_weight() ? channel_axis : outer_axis);
    plan_.plain_row_stride = stride_of(plain_, are_rows_outer ? outer_axis : channel_axis);
    plan_.plain_depth_stride = stride_of(plain_, are_rows_outer ? channel_axis : outer_axis);
    plan_.windowed = windowed_.address();
    plan_.windowed_group_stride = windowed_channels * stride_of(windowed_, channel_axis);
    plan_.windowed_column_stride = stride_of(windowed_, gives_weight() ? channel_axis : outer_axis);
    plan_.windowed_depth_stride = stride_of(windowed_, gives_weight() ? outer_axis : channel_axis);
    plan_.rows = Divisor(rows);
    plan_.all_rows = rows * problem_.groups;
    const Index outer_columns = gives_weight() ? windowed_channels : problem_.batch;
    plan_.columns = Divisor(outer_columns * plan_.y.columns.value * plan_.x.columns.value);
    plan_.outer_depth = gives_weight() ? problem_.batch : windowed_channels;
    const bool is_channels_last = magnitude(windowed_.strides[channel_axis]) == 1 && windowed_channels >= warp_size;
    plan_.lies_along_depth = gives_weight() != is_channels_last;
  }

  /// The threads of the direct kernel in each phase, before any share a sum.
  Index direct_sums() const { return divide_up(plan_.all_rows, epilogue_rows) * plan_.columns.value; }

  double direct_instructions() const {
    return static_cast<double>(direct_sums()) / warp_size * (direct_setup + direct_depth * static_cast<double>(depth_));
  }

  double tile_instructions(Index pieces) const {
    const double granule = granule_loads + granule_half_product * (plan_.rows.value > window_tile / 2 ? 2 : 1);
    return tile_setup + granule * static_cast<double>(divide_up(divide_up(depth_, depth_granule), pieces));
  }

  double tiled_instructions() const { return static_cast<double>(plan_.tiles.value) * tile_instructions(1); }

  /// Cuts the depth into the pieces with which the busiest multiprocessor finishes first.
  void plan_tiled() {
    plan_.row_tiles = Divisor(divide_up(plan_.rows.value, window_tile));
    plan_.column_tiles = Divisor(divide_up(plan_.columns.value, window_tile));
    plan_.tiles = Divisor(problem_.groups * plan_.row_tiles.value * plan_.column_tiles.value);
    const Index tiles = phases_ * plan_.tiles.value;
    const auto time_with = [&](Index pieces) {
      return static_cast<double>(divide_up(tiles * pieces, enough_blocks)) * tile_instructions(pieces) +
             (pieces > 1 ? tile_merge * static_cast<double>(pieces) : 0);
    };
    Index best = 1;
    const Index most = smaller(plenty_of_blocks / tiles, divide_up(depth_, depth_granule));
    for (Index pieces = 2; pieces <= most; ++pieces) best = time_with(pieces) < time_with(best) ? pieces : best;
    plan_.pieces = Divisor(best);
  }

  /// Shares each sum between threads, and then between blocks, until the GPU is full.
  void plan_direct() {
    const auto blocks_with = [&](int bits) { return phases_ * divide_up(direct_sums(), block_threads >> bits); };
    int& bits = plan_.depth_bits;
    while (bits < warp_bits && depth_ >> (bits + 1) >= fewest_direct_depths &&
           (gives_weight() || blocks_with(bits) < plenty_of_blocks)) {
      ++bits;
    }
    plan_.tiles = Divisor(blocks_with(bits) / phases_);
    plan_.pieces = Divisor(larger(smaller(plenty_of_blocks / blocks_with(bits), depth_ / block_threads), 1));
  }

  const ConvolutionProblem& problem_;
  ConvolutionPart result_;
  const Operand& plain_;
  const Operand& windowed_;
  WindowPlan& plan_;
  /// Of the deepest phase.
  Index depth_;
  Index phases_;
  bool is_direct_;
};

}  // namespace sinter::detail::cuda
