#pragma once

#include <cstring>

#include "sinter/host/map.hpp"
#include "sinter/host/scan_kernel.hpp"
#include "sinter/lower/loop_plans.hpp"
#include "sinter/stages/scan.hpp"

// A scan is cut into pieces that fit the first cache. Each is mapped and scanned by itself; then the states are carried
// from one piece to the next; then each is finished and mapped into the targets. So threads can share even one line,
// and as the pieces follow from the shape alone, the result does not depend on their number.

namespace sinter::detail {
namespace host {

/// The values, the states and the results of a piece of this many elements fit the first cache together.
inline constexpr Index scan_piece_elements = 4096;
/// Lanes go across at most this many lines, which leaves a piece deep enough for its float sums to stay accurate.
inline constexpr Index most_lines_across = 256;
/// Threads that share the same lines take this many pieces each between two carries, whose states fit the second cache.
inline constexpr Index scan_pieces_for_each_thread = 32;

inline namespace SINTER_HOST_LOOPS {

template <class Device>
class PiecewiseScan {
 public:
  PiecewiseScan(const Stage<Device>& stage, const MapKernel& before, const ScanKernel& kernel, const MapKernel& after)
      : stage_(stage),
        before_(before),
        kernel_(kernel),
        after_(after),
        loops_(stage, stage.operands, stage.targets),
        goes_down_(loops_.kept.turns() >= least_results_across &&
                   (loops_.keeps_nearest_axis() || loops_.folded.turns() < map_lanes)) {}

  const char* description() const { return goes_down_ ? "SIMD across the lines" : "along each line"; }

  void run() const {
    const Index length = loops_.folded.turns();
    const Index most_lines = goes_down_ ? most_lines_across : scan_piece_elements / pitch_for(length);
    const Sides groups(loops_.kept, 0, larger(most_lines, 1), goes_down_ ? map_lanes : 1);
    const Index lines = groups[0].count;
    const Sides pieces(loops_.folded, 0, scan_piece_elements / (goes_down_ ? pitch_for(lines) : 1), 1);
    const Index threads = thread_count();
    if (groups.count() >= 2 * threads || threads == 1 || lines * length < 2 * task_elements) {
      return for_each_piece(groups.count(), lines * length, [&](Index group) { run_group(groups[group], pieces, 1); });
    }
    const Index round = smaller(pieces.count(), threads * scan_pieces_for_each_thread);
    for (Index group = 0; group < groups.count(); ++group) run_group(groups[group], pieces, round);
  }

 private:
  Tile tile_of(const Side& lines, const Side& piece) const {
    return goes_down_ ? Tile{piece, lines} : Tile{lines, piece};
  }

  ScanPiece layout_of(const Tile& tile) const {
    return {tile.rows.count, tile.columns.count, pitch_for(tile.columns.count), goes_down_};
  }

  /// Scans some lines from end to end, `round` pieces at a time.
  [[gnu::noinline]] void run_group(const Side& lines, const Sides& pieces, Index round) const {
    const ScanPiece largest = layout_of(tile_of(lines, pieces[0]));
    const Index elements = largest.rows * largest.pitch;
    const Index piece_bytes = elements * kernel_.state_size;
    const Index carry_bytes = lines.count * kernel_.state_size;
    const Scratch memory(static_cast<std::size_t>(round * piece_bytes + (round + 1) * carry_bytes));
    const auto states = [&](Index i) { return static_cast<char*>(memory.data()) + i * piece_bytes; };
    const auto carried = [&](Index i) { return states(round) + i * carry_bytes; };
    kernel_.clear(carried(0), lines.count);
    for (Index first = 0; first < pieces.count(); first += round) {
      const Index count = smaller(round, pieces.count() - first);
      const auto tile = [&](Index i) { return tile_of(lines, pieces[first + i]); };
      for_each_piece(count, elements, [&](Index i) { scan_piece(tile(i), states(i)); });
      for (Index i = 0; i < count; ++i) kernel_.carry(layout_of(tile(i)), carried(i), states(i), carried(i + 1));
      for_each_piece(count, elements, [&](Index i) { finish_piece(tile(i), carried(i), states(i)); });
      std::memcpy(carried(0), carried(count), static_cast<std::size_t>(carry_bytes));
    }
  }

  [[gnu::noinline]] void scan_piece(const Tile& tile, void* states) const {
    const ScanPiece piece = layout_of(tile);
    const Scratch values(static_cast<std::size_t>(piece.rows * piece.pitch * kernel_.value_size));
    map_with_buffer(before_, stage_.folded, {stage_.folded.end() - 1, 1}, tile,
                    {static_cast<char*>(values.data()), kernel_.value_size, piece.pitch * kernel_.value_size});
    kernel_.scan.best()(&piece, values.data(), states);
  }

  [[gnu::noinline]] void finish_piece(const Tile& tile, const void* before, const void* states) const {
    const ScanPiece piece = layout_of(tile);
    const Index size = kernel_.result_size;
    const Scratch memory(static_cast<std::size_t>(piece.rows * piece.pitch * size));
    char* const results = static_cast<char*>(memory.data());
    kernel_.finish.best()(&piece, before, states, results);
    // Spare lanes repeat a real result, so that a functor never sees a value that is not the user's.
    if (piece.columns < map_lanes) {
      copy_grid({results + piece.columns * size, piece.pitch, 1}, {results, piece.pitch, 0}, piece.rows,
                map_lanes - piece.columns, kernel_.result_size);
    }
    map_with_buffer(after_, stage_.operands, stage_.targets, tile, {results, size, piece.pitch * size});
  }

  /// Runs a map on a tile. The scan's own slot, as an input or as the target, is the buffer.
  [[gnu::noinline]] static void map_with_buffer(const MapKernel& kernel, OperandList operands, OperandList targets,
                                                const Tile& tile, const Stream& buffer) {
    const Stager stager(tile, map_lanes);
    const int count = kernel.input_count + targets.count;
    const auto operand = [&](int i) -> const Operand& {
      return i < kernel.input_count ? operands[kernel.inputs[i]] : targets[i - kernel.input_count];
    };
    Index bytes = 0;
    for (int i = 0; i < count; ++i) bytes += operand(i).source == Source::step ? 0 : stager.buffer_bytes(operand(i));
    StreamScratch scratch(count, bytes);
    for (int i = 0; i < count; ++i) {
      scratch.streams[i] = operand(i).source == Source::step ? buffer
                           : i < kernel.input_count          ? stager.open(operand(i), scratch.buffer)
                                                             : stager.open_target(operand(i), scratch.buffer);
    }
    kernel.run(scratch.streams, scratch.streams + kernel.input_count, tile.rows.count,
               larger(tile.columns.count, map_lanes));
    for (int i = kernel.input_count; i < count; ++i) {
      if (operand(i).source != Source::step) stager.close_target(operand(i), scratch.streams[i]);
    }
  }

  const Stage<Device>& stage_;
  const MapKernel& before_;
  const ScanKernel& kernel_;
  const MapKernel& after_;
  const FoldLoops loops_;
  /// Whether lanes go across the lines, and the kernel down the scanned axis.
  const bool goes_down_;
};

template <class Device>
[[gnu::noinline]] void run_scan(const Stage<Device>& stage, const MapKernel& before, const ScanKernel& kernel,
                                const MapKernel& after) {
  const Planned<PiecewiseScan<Device>> scan(kept(stage), kept(before), kernel, kept(after));
  if (stage.reporting.note == nullptr || !stage.reporting.say({scan->description(), ", in pieces"})) scan.submit();
}

struct ScanLauncher {
  template <class Tree, class Outputs>
  static void launch(const Stage<Host>& stage) {
    using Head = NodeAt<fold_slot<Tree>, Tree>;
    using Scanned = typename Head::tree_type;
    using T = typename Scanned::type;
    [[maybe_unused]] const FlushToZeroIf<may_underflow<Tree>> flushing;
    const Tree& tree = *static_cast<const Tree*>(stage.tree);
    const auto before = lanes_of(node_at<fold_slot<Tree>>(tree).tree);
    const auto after = lanes_of(tree);
    run_scan(stage, map_kernel<Scanned, Pack<T>>.on(&before), scan_kernel<typename Head::reducer, T>,
             map_kernel<Tree, Outputs>.on(&after));
  }
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace host

template <IsScan Op>
struct DeviceKernel<Op, Host> {
  template <class E>
  static void run(Evaluation<Host>& evaluation, OperandList targets, const E& root) {
    Lowering<Op>::template run_with<host::ScanLauncher>(evaluation, targets, root);
  }
};

}  // namespace sinter::detail
