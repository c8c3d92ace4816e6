#pragma once

#include "sinter/host/map.hpp"
#include "sinter/host/pooling_kernel.hpp"
#include "sinter/stages/pooling.hpp"

// Lanes go across the planes, so one loop serves every kind of window, at any stride and in planes of any size. A piece
// is a band of rows of a few planes. Its input is mapped and transposed into a buffer, folded there, and mapped and
// transposed into the targets.

namespace sinter::detail {
namespace host {

/// The input and the results of a piece have about this many elements, so that they stay in the second cache.
inline constexpr Index pool_piece_elements = 32768;

inline namespace SINTER_HOST_LOOPS {

template <class Device>
class PiecewisePooling {
 public:
  /// A map is null where it would only copy.
  PiecewisePooling(const PoolStage<Device>& stage, const MapKernel* before, const PoolKernel& kernel,
                   const MapKernel* after)
      : stage_(stage),
        before_(before),
        kernel_(kernel),
        after_(after),
        planes_(stage.shape, plane_axes),
        inputs_(input_shape(stage), ~plane_axes),
        results_(stage.shape, ~plane_axes) {
    planes_.merge(stage.operands, stage.targets);
    inputs_.merge(stage.folded, {});
    SmallVector<Operand> of_results;
    for (const Operand& operand : stage.operands) {
      if (!stage.folded.holds(operand)) of_results.push_back(operand);
    }
    results_.merge({of_results.begin(), of_results.size()}, stage.targets);
  }

  void run() const {
    const PoolAxis& rows = stage_.windows.rows;
    const PoolAxis& columns = stage_.windows.columns;
    const Scratch table(static_cast<std::size_t>(columns.count) * sizeof(PoolWindow));
    auto* windows = static_cast<PoolWindow*>(table.data());
    for (Index i = 0; i < columns.count; ++i) windows[i] = {columns.cells(i), columns.counted_cells(i)};

    const Sides groups(planes_, 0, pool_lanes, pool_lanes);
    const Index row_elements = (rows.length * columns.length / rows.count + columns.count) * groups[0].count;
    // The windows of neighbouring bands overlap. With this many rows, at most half of what a band reads is read twice.
    const Index fewest_rows = divide_up(rows.widest() * rows.divisor, larger(rows.step, 1));
    const Index band = smaller(larger(pool_piece_elements / row_elements, fewest_rows), rows.count);
    const Index bands = divide_up(rows.count, band);
    for_each_piece(groups.count() * bands, band * row_elements, [&](Index i) {
      const Index first = i % bands * band;
      run_piece(groups[i / bands], {first, smaller(first + band, rows.count)}, windows);
    });
  }

 private:
  static FullShape input_shape(const PoolStage<Device>& stage) {
    FullShape shape = stage.shape;
    shape[row_axis] = stage.windows.rows.length;
    shape[last_axis] = stage.windows.columns.length;
    return shape;
  }

  /// With the room that the loops may touch after the end.
  static Index buffer_bytes(Index elements, Index size) {
    return divide_up((elements + map_lanes) * size, cache_line_bytes) * cache_line_bytes;
  }

  [[gnu::noinline]] void run_piece(const Side& planes, CellRange rows, const PoolWindow* columns) const {
    const PoolWindows& windows = stage_.windows;
    const CellRange read{windows.rows.cells(rows.begin).begin, windows.rows.cells(rows.end - 1).end};
    const auto side_of = [](const Loops& loops, CellRange band, Index width) {
      return Side{&loops, 0, band.begin * width, (band.end - band.begin) * width};
    };
    const Side inputs = side_of(inputs_, read, windows.columns.length);
    const Side outputs = side_of(results_, rows, windows.columns.count);

    Index bytes = buffer_bytes(outputs.count * planes.count, kernel_.result_size);
    Index starts[PoolKernel::most_members] = {};
    for (int i = 0; i < kernel_.member_count; ++i)
      starts[i] = std::exchange(bytes, bytes + buffer_bytes(inputs.count * planes.count, kernel_.member_sizes[i]));
    const Scratch scratch(static_cast<std::size_t>(bytes));
    const Stream results{static_cast<char*>(scratch.data()), kernel_.result_size, 0};
    Stream values[PoolKernel::most_members] = {};
    for (int i = 0; i < kernel_.member_count; ++i) values[i] = {results.data + starts[i], kernel_.member_sizes[i], 0};

    for_each_tile(inputs, planes, [&](const Tile& tile, Index offset) { read_values(tile, values, offset); });
    const PoolPiece piece{&windows, columns, planes.count, rows, read.begin};
    kernel_.fold.best()(&piece, values, results.data);
    for_each_tile(outputs, planes, [&](const Tile& tile, Index offset) { write_results(tile, results, offset); });
  }

  /// Calls `visit(tile, offset)` for packed tiles that fit the first cache, with their offsets in a buffer.
  template <class Visit>
  static void for_each_tile(const Side& positions, const Side& planes, const Visit& visit) {
    const Index most = staged_elements / planes.count;
    for (Index done = 0; done < positions.count; done += most) {
      const Side part{positions.loops, 0, positions.first + done, smaller(most, positions.count - done)};
      visit(Tile{part, planes, true}, done * planes.count);
    }
  }

  static Stream advanced(Stream stream, Index offset) { return {stream.data + offset * stream.step, stream.step, 0}; }

  [[gnu::noinline]] void read_values(const Tile& tile, const Stream* values, Index offset) const {
    if (before_ == nullptr)
      return read_tile(stage_.folded[0], tile, advanced(*values, offset).data, tile.columns.count);
    const Stager stager(tile, map_lanes);
    const int count = before_->input_count;
    Index bytes = 0;
    for (int i = 0; i < count; ++i) bytes += stager.buffer_bytes(stage_.folded[before_->inputs[i]]);
    StreamScratch scratch(count + kernel_.member_count, bytes);
    for (int i = 0; i < count; ++i) scratch.streams[i] = stager.open(stage_.folded[before_->inputs[i]], scratch.buffer);
    for (int i = 0; i < kernel_.member_count; ++i) scratch.streams[count + i] = advanced(values[i], offset);
    before_->run(scratch.streams, scratch.streams + count, 1, larger(tile.kernel_columns(), map_lanes));
  }

  [[gnu::noinline]] void write_results(const Tile& tile, Stream all_results, Index offset) const {
    const Stream results = advanced(all_results, offset);
    if (after_ == nullptr) return write_tile(stage_.targets[0], tile, results.data, tile.columns.count);
    // Spare lanes repeat a real result, so that a functor never sees a value that is not the user's.
    if (const Index real = tile.kernel_columns(); real < map_lanes)
      copy_grid({advanced(results, real).data, 0, 1}, {results.data, 0, 0}, 1, map_lanes - real, kernel_.result_size);
    const Stager stager(tile, map_lanes);
    const auto input = [&](int i) -> const Operand& { return stage_.operands[after_->inputs[i]]; };
    const int count = after_->input_count;
    Index bytes = 0;
    for (int i = 0; i < count; ++i) bytes += stager.buffer_bytes(input(i));
    for (const Operand& target : stage_.targets) bytes += stager.buffer_bytes(target);
    StreamScratch scratch(count + stage_.targets.count, bytes);
    Stream* const outputs = scratch.streams + count;
    for (int i = 0; i < count; ++i)
      scratch.streams[i] = input(i).source == Source::step ? results : stager.open(input(i), scratch.buffer);
    for (int i = 0; i < stage_.targets.count; ++i) outputs[i] = stager.open_target(stage_.targets[i], scratch.buffer);
    after_->run(scratch.streams, outputs, 1, larger(tile.kernel_columns(), map_lanes));
    for (int i = 0; i < stage_.targets.count; ++i) stager.close_target(stage_.targets[i], outputs[i]);
  }

  const PoolStage<Device>& stage_;
  const MapKernel* before_;
  const PoolKernel& kernel_;
  const MapKernel* after_;
  Loops planes_;
  /// The positions in a plane of the input, and in one of the result.
  Loops inputs_;
  Loops results_;
};

template <class Device>
[[gnu::noinline]] void run_pooling(const Stage<Device>& stage, const MapKernel& before, const PoolKernel& kernel,
                                   const MapKernel& after) {
  if (stage.reporting.note != nullptr && stage.reporting.say({"SIMD across the planes, in bands of rows"})) return;
  const auto unless_absent = [](const MapKernel& map) { return map.output_count > 0 ? &kept(map) : nullptr; };
  expect_scratch_for_copies(stage);
  Planned<PiecewisePooling<Device>>(kept(static_cast<const PoolStage<Device>&>(stage)), unless_absent(before), kernel,
                                    unless_absent(after))
      .submit();
}

struct PoolLauncher {
  template <class Tree, class Outputs>
  static void launch(const Stage<Host>& stage) {
    using Head = NodeAt<fold_slot<Tree>, Tree>;
    using Pooled = typename Head::tree_type;
    using Value = typename Pooled::type;
    static constexpr PoolKernel kernel = PoolLoop<typename Head::reducer, Value>::kernel();
    [[maybe_unused]] const FlushToZeroIf<may_underflow<Tree>> flushing;
    const Tree& tree = *static_cast<const Tree*>(stage.tree);
    const auto before = lanes_of(node_at<fold_slot<Tree>>(tree).tree);
    const auto after = lanes_of(tree);
    run_pooling(stage, unless_copy<Pooled, AsPack<Value>>(&before), kernel, unless_copy<Tree, Outputs>(&after));
  }

  /// The kernel of a map, or one without outputs where the map would only copy.
  template <class Tree, class Outputs>
  static MapKernel unless_copy([[maybe_unused]] const void* lanes) {
    if constexpr (std::same_as<LanesOf<Tree>, Input<TypeAt<0, Outputs>>> && (Tree::slots == 1 || IsStep<Tree>)) {
      return {};
    } else {
      return map_kernel<Tree, Outputs>.on(lanes);
    }
  }
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace host

template <class Reducer, int Axes>
struct DeviceKernel<Pooling<Reducer, Axes>, Host> {
  template <class E>
  static void run(Evaluation<Host>& evaluation, OperandList targets, const E& root) {
    Lowering<Pooling<Reducer, Axes>>::template run_with<host::PoolLauncher>(evaluation, targets, root);
  }
};

}  // namespace sinter::detail
