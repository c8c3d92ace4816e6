#pragma once

#include <cstring>

#include "sinter/host/convolution/result_map.hpp"
#include "sinter/host/convolution/row_copies.hpp"
#include "sinter/host/convolution/winograd_transforms.hpp"
#include "sinter/host/gemm/blocks.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::convolution {

template <class R>
bool suits_winograd(const Correlation<R>& work) {
  bool suits = std::same_as<R, float> && smaller(work.inputs, work.outputs) >= tuning::least_winograd_channels;
  Index tiles = work.batch;
  for (const Sweep& sweep : work.sweeps) {
    tiles *= divide_up(sweep.count, winograd::side);
    suits = suits && sweep.window.size == 3 && sweep.window.stride == 1 && sweep.window.dilation == 1 &&
            sweep.count >= tuning::least_winograd_side;
  }
  return suits && (isa() != Isa::avx512 || tiles >= tuning::least_wide_winograd_tiles);
}

inline namespace SINTER_HOST_LOOPS {

/// A 3 x 3 correlation with a quarter of the multiplications, as 36 matrix products of [tiles, inputs] @ [inputs,
/// outputs]. The cells of a block of tiles are transformed once. The weights are transformed a panel at a time, just
/// before their use, since all of them would not stay in cache. R is float, and a parameter to put off compiling.
template <class R>
class WinogradCorrelation {
 public:
  WinogradCorrelation(const Correlation<R>& work, const ResultMap& map)
      : work_(work),
        map_(map),
        kernels_(dense::best_kernels<R>()),
        blocks_(work.batch, divide_up(work.sweeps[0].count, side), divide_up(work.sweeps[1].count, side),
                block_tiles(work.inputs)),

        pass_channels_(smaller(round_up(work.inputs, panel), tuning::winograd_pass_channels)),
        cells_stride_(odd_lines<R>(blocks_[0].positions() * pass_channels_)),

        products_stride_(odd_lines<R>(blocks_[0].positions() * panel)) {}

  void run() const {
    share_out(work_.threads(), blocks_.count() * work_.groups, work_.outputs, panel, [this](Index i, Range outputs) {
      run_block(in_cells(blocks_[i / work_.groups]), i % work_.groups, outputs);
    });
  }

 private:
  static constexpr Index side = winograd::side;
  static constexpr Index products = winograd::products;
  static constexpr Index panel = winograd::panel;

  static Index block_tiles(Index inputs) {
    const Index fitting = tuning::transformed_bytes / (products * inputs * Index{sizeof(R)});
    return smaller(larger(fitting, tuning::least_block_tiles), tuning::most_block_tiles);
  }

  Block in_cells(const Block& tiles) const {
    const auto along = [](Range range, const Sweep& sweep) {
      return Range{side * range.first, smaller(side * range.count, sweep.count - side * range.first)};
    };
    return {tiles.images, along(tiles.rows, work_.sweeps[0]), along(tiles.columns, work_.sweeps[1])};
  }
  static Index tiles_in_image(const Block& block) {
    return divide_up(block.rows.count, side) * divide_up(block.columns.count, side);
  }
  static Index band_cells(const Block& block) {
    return (round_up(block.rows.count, side) + 2) * (round_up(block.columns.count, side) + 2);
  }

  [[gnu::noinline]] void run_block(const Block& block, Index group, Range outputs) const {
    const Index cells_size = divide_up(work_.inputs, pass_channels_) * products * cells_stride_;
    const Index filters_size = pass_channels_ * winograd::filters_stride;
    const Index image_size = band_cells(block) * panel;
    const Scratch scratch(
        static_cast<std::size_t>(cells_size + filters_size + products * products_stride_ + image_size) * sizeof(R));
    R* const cells = static_cast<R*>(scratch.data());
    R* const filters = cells + cells_size;
    R* const sums = filters + filters_size;
    R* const image = sums + products * products_stride_;
    transform_cells(block, group, image, cells);
    for (Index first = outputs.first; first < outputs.end(); first += panel) {
      const Range channels{group * work_.outputs + first, smaller(panel, outputs.end() - first)};
      multiply(block.images.count * tiles_in_image(block), channels, cells, filters, sums);
      finish(block, channels, sums, image);
    }
  }

  /// Into [pass, product, tile, channel]. `band` takes the cells of one image, with their padding and channels last.
  void transform_cells(const Block& block, Index group, R* band, R* cells) const {
    const Sweep& down = work_.sweeps[0];
    const Sweep& across = work_.sweeps[1];
    const Range rows = down.inside({block.rows.first, block.rows.count + 2}, 0);
    const Range columns = across.inside({block.columns.first, block.columns.count + 2}, 0);
    const Index pitch = round_up(block.columns.count, side) + 2;
    std::memset(band, 0, static_cast<std::size_t>(band_cells(block) * panel) * sizeof(R));
    for (Index image = 0; image < block.images.count; ++image) {
      for (Index first = 0; first < work_.inputs; first += panel) {
        for (Index row = rows.first; row < rows.end() && columns.count > 0; ++row) {
          const R* from = work_.source.from(block.images.first + image, group * work_.inputs + first,
                                            down.window.cell(block.rows.first + row, 0),
                                            across.window.cell(block.columns.first + columns.first, 0));
          copy_grid(grid_at(band + (row * pitch + columns.first) * panel, panel, 1),
                    grid_at(from, work_.source.strides[3], work_.source.strides[1]), columns.count,
                    smaller(panel, work_.inputs - first), sizeof(R));
        }
        R* const to = cells + first / pass_channels_ * products * cells_stride_ +
                      image * tiles_in_image(block) * pass_channels_ + first % pass_channels_;
        const winograd::Tiles tiles{block.rows.count, block.columns.count, band, to, cells_stride_, pass_channels_};
        narrow_clone<winograd::TransformCells, const winograd::Tiles*>()(&tiles);
      }
    }
  }

  /// The sums of one panel of output channels, as [product, tile, channel].
  void multiply(Index tiles, Range channels, const R* cells, R* filters, R* sums) const {
    const Index lanes = kernels_.machine.lanes;
    const Index vectors = smaller(panel / lanes, 2);
    for (Index done = 0; done < work_.inputs; done += pass_channels_) {
      const Index depth = smaller(pass_channels_, work_.inputs - done);
      winograd::Filters part{work_.weights, channels.count, depth, filters};
      part.weights.data = work_.filter(channels.first) + done * work_.weights.strides[1];
      narrow_clone<winograd::TransformFilters, const winograd::Filters*>()(&part);
      // Many cells come from L3, so each strip of tiles fetches the next.
      const Index lines = kernels_.geometry.rows;
      const dense::Lookahead next_strip{lines, cache_line_bytes, lines * cache_line_bytes, 0,
                                        tiles > 4 * lines ? 1 : 0};
      for (Index i = 0; i < products; ++i, cells += cells_stride_) {
        const auto out = dense::Output<R>{sums + i * products_stride_, panel}.for_pass(done == 0, false);
        dense::multiply<R>(kernels_.tiles[vectors - 1], tiles,
                           {{cells, pass_channels_, 1},
                            {filters + i * panel, winograd::filters_stride, vectors * lanes},
                            depth,
                            panel,
                            &out,
                            0,
                            0,
                            kernels_.write_sums,
                            next_strip});
      }
    }
  }

  void finish(const Block& block, Range channels, R* sums, R* results) const {
    for (Index image = 0; image < block.images.count; ++image, sums += tiles_in_image(block) * panel) {
      const Block part{{block.images.first + image, 1}, block.rows, block.columns};
      const winograd::Tiles tiles{block.rows.count, block.columns.count, results, sums, products_stride_, panel};
      bool are_finite = true;
      narrow_clone<winograd::TransformProducts, const winograd::Tiles*, bool*>()(&tiles, &are_finite);
      if (!are_finite) repair(part, channels, results);
      map_.run(part, channels, Strided<R>{results, {0, 1, block.columns.count * panel, panel}});
    }
  }

  /// The transforms spread an infinity or a NaN over a whole tile, and can overflow. So such results are summed again.
  [[gnu::cold, gnu::noinline]] void repair(const Block& part, Range channels, R* results) const {
    for (Index row = part.rows.first; row < part.rows.end(); ++row) {
      for (Index column = part.columns.first; column < part.columns.end(); ++column, results += panel) {
        for (Index i = 0; i < channels.count; ++i) {
          if (!math::isfinite(results[i])) results[i] = plain_sum(part.images.first, channels.first + i, row, column);
        }
      }
    }
  }

  R plain_sum(Index image, Index channel, Index row, Index column) const {
    Strided<R> filter = work_.weights;
    filter.data = work_.filter(channel);
    const Index first_input = channel / work_.outputs * work_.inputs;
    R sum = 0;
    for (Index input = 0; input < work_.inputs && !math::isnan(sum); ++input) {
      for (Index tap = 0; tap < winograd::taps; ++tap) {
        const Index y = work_.sweeps[0].window.cell(row, tap / 3);
        const Index x = work_.sweeps[1].window.cell(column, tap % 3);
        const bool is_inside = y >= 0 && y < work_.sweeps[0].length && x >= 0 && x < work_.sweeps[1].length;
        sum += *filter.from(0, input, tap / 3, tap % 3) *
               (is_inside ? *work_.source.from(image, first_input + input, y, x) : 0);
      }
    }
    return sum;
  }

  const Correlation<R>& work_;
  const ResultMap& map_;
  const dense::Kernels<R>& kernels_;
  /// Of tiles.
  const Blocks blocks_;

  const Index pass_channels_;
  /// From one of the 36 products to the next, of the cells and of the sums.
  const Index cells_stride_;

  const Index products_stride_;
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::convolution
SINTER_STRICT_FLOAT_END
