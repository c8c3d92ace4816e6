#pragma once

#include "sinter/host/fold_kernel.hpp"
#include "sinter/host/fold_states.hpp"
#include "sinter/host/map.hpp"
#include "sinter/host/narrow_reduction.hpp"
#include "sinter/lower/loop_plans.hpp"

// A reduction is cut into pieces of a size that float sums can bear, whose states are merged pairwise. The pieces
// follow from the shape alone, so the result does not depend on the number of threads.

namespace sinter::detail::host {

/// How many rows of this length to take across the lanes at a time, so that they stay in the first cache.
constexpr Index lanes_across(Index length) {
  return larger(2 * staged_elements / (length * fold_lanes), 1) * fold_lanes;
}

inline namespace SINTER_HOST_LOOPS {

/// Folds packed rows of `fold_lanes` to `piece_columns` elements into packed results, and moves the streams on.
[[gnu::noinline]] inline void fold_rows(const FoldKernel& kernel, Stream* streams, Index rows, Index columns,
                                        void* states, char* target) {
  alignas(cache_line_bytes) char results[std::size_t{fold_lanes} * 2 * sizeof(double)];
  for (Index row = 0; row < rows; row += fold_lanes) {
    const Index count = smaller(fold_lanes, rows - row);
    for (int i = 0; row > 0 && i < kernel.input_count; ++i) streams[i].data += fold_lanes * streams[i].row_step;
    kernel.go_along(streams, count, columns, {states, nullptr}, kernel.gains_by_prefetching(rows * columns));
    kernel.finish(states, static_cast<int>(count), columns, results);
    std::memcpy(target + row * kernel.result_size, results, static_cast<std::size_t>(count * kernel.result_size));
  }
}

/// Reduces the operands of a fold into `result`, which has the stage's kept axes.
class Reduction {
 public:
  [[gnu::noinline]] Reduction(const FoldKernel& kernel, OperandList operands, const Operand& result,
                              const FoldLoops& loops)
      : kernel_(kernel), operands_(operands), result_(result), loops_(loops) {
    const bool reduces_nearest =
        magnitude(reduced_.stride(loops_.guide, 0)) == 1 && reduced_.extent(0) >= least_length_along;
    down_ = kernel.can_go_down() && !reduces_nearest && kept_.turns() >= least_results_across;
    const Loops& along = down_ ? kept_ : reduced_;
    is_direct_ = along.extent(0) >= fold_lanes && are_packed_along(along, operands_);
    fetches_ahead_ = is_direct_ && kernel.gains_by_prefetching(kept_.turns() * reduced_.turns());
    is_in_place_ = is_direct_ && kernel.input_count <= most_in_place;
    for (int i = 0; i < kernel.input_count; ++i) is_in_place_ &= along.stride(operands_[kernel.inputs[i]], 0) == 1;
  }

  const char* description() const { return down_ ? "SIMD across the results" : "SIMD along the reduced axis"; }

  /// Submits a small fold of packed rows into packed results as one call, which is all that `run` would come to.
  bool try_dense() const {
    const Index rows = kept_.turns();
    const Index columns = reduced_.turns();
    if (down_ || !is_in_place_ || kept_.count > 1 || reduced_.count != 1 || columns > piece_columns ||
        (rows > 1 && kept_.stride(result_, 0) != 1) || !suits_one_call(rows * columns, piece_columns)) {
      return false;
    }
    Stream streams[most_in_place] = {};
    for (int i = 0; i < kernel_.input_count; ++i)
      streams[i] = stream_in_place(operands_[kernel_.inputs[i]], {{&kept_, 0, 0, rows}, {&reduced_, 0, 0, columns}});
    const Workspace states(kernel_.states_bytes);
    submit([&kernel = kernel_, streams, rows, columns, room = states.data(), target = result_.address()] {
      Stream moving[most_in_place];
      for (int i = 0; i < kernel.input_count; ++i) moving[i] = streams[i];
      fold_rows(kernel, moving, rows, columns, room, target);
    });
    return true;
  }

  [[gnu::noinline]] void run() const {
    const Index length = smaller(larger(reduced_.turns(), 1), is_direct_ ? piece_columns : staged_elements);
    const Index results = down_ ? (is_direct_ ? most_results_across : lanes_across(length))
                                : smaller(fold_lanes, (is_direct_ ? piece_columns : 2 * staged_elements) / length);
    const Sides groups(kept_, 0, results, down_ ? fold_lanes : 1);
    const Sides pieces(reduced_, 0, down_ ? piece_rows : length, down_ ? 1 : fold_lanes);
    const Index work = groups[0].count * reduced_.turns();
    const Index parts = groups.count() >= enough_parts
                            ? 1
                            : larger(smaller(smaller(pieces.count(), enough_parts), work / task_elements), 1);
    if (parts == 1) {
      const Index cost = is_direct_ ? work : staged_fold_cost * work;
      return for_each_piece(groups.count(), cost, [&](Index group) { reduce_group(groups[group], pieces, 1); });
    }
    for (Index group = 0; group < groups.count(); ++group) reduce_group(groups[group], pieces, parts);
  }

 private:
  void reduce_group(const Side& group, const Sides& pieces, Index parts) const {
    const Index bytes = States::bytes(kernel_, group.count);
    const Scratch scratch(static_cast<std::size_t>(parts * bytes + pitch_for(group.count) * kernel_.result_size));
    char* memory = static_cast<char*>(scratch.data());
    const auto states_of = [&](Index part) { return States(kernel_, group.count, memory + part * bytes); };
    parallel_for(parts, [&](Index part) {
      states_of(part).fold_pairwise(pieces.count() * part / parts, pieces.count() * (part + 1) / parts,
                                    [&](Index piece, void* states) { fold_piece(group, pieces[piece], states); });
    });
    for (Index part = 1; part < parts; ++part) states_of(0).merge(states_of(part));
    char* results = memory + parts * bytes;
    states_of(0).finish(reduced_.turns(), results);
    write_tile(result_, {{&kept_, kept_.count, 0, 1}, group}, results, 0);
  }

  [[gnu::noinline]] void fold_piece(const Side& group, const Side& piece, void* states) const {
    const Tile tile = down_ ? Tile{piece, group} : Tile{group, piece};
    if (Stream streams[most_in_place]; is_in_place_ && tile.columns.count >= fold_lanes) {
      for (int i = 0; i < kernel_.input_count; ++i) streams[i] = stream_in_place(operands_[kernel_.inputs[i]], tile);
      return fold_streams(streams, tile, states);
    }
    const Stager stager(tile, fold_lanes);
    Index bytes = 0;
    for (int i = 0; i < kernel_.input_count; ++i) bytes += stager.buffer_bytes(operands_[kernel_.inputs[i]]);
    StreamScratch scratch(kernel_.input_count, bytes);
    for (int i = 0; i < kernel_.input_count; ++i)
      scratch.streams[i] = stager.open(operands_[kernel_.inputs[i]], scratch.buffer);
    fold_streams(scratch.streams, tile, states);
  }

  [[gnu::noinline]] void fold_streams(Stream* streams, const Tile& tile, void* states) const {
    if (!down_)
      return kernel_.go_along(streams, tile.rows.count, tile.columns.count, {states, nullptr}, fetches_ahead_);
    if (is_direct_ && tile.columns.count > 2 * fold_lanes) return fold_wide_rows(streams, tile, states);
    for (Index row = 0; row < tile.rows.count; row += short_sum) {
      for (int i = 0; row > 0 && i < kernel_.input_count; ++i) streams[i].data += short_sum * streams[i].row_step;
      kernel_.go_down(streams, states, smaller(short_sum, tile.rows.count - row), tile.columns.count);
    }
  }

  /// Takes only as many rows at a time as the prefetcher can follow. The rows of one turn lie far apart, and each
  /// continues in memory where a row of the turn before ended.
  void fold_wide_rows(Stream* streams, const Tile& tile, void* states) const {
    const bool is_cached = kept_.turns() * reduced_.turns() < cached_fold_elements;
    const Index turns = divide_up(tile.rows.count, is_cached ? cached_rows_at_once : fetched_rows_at_once);
    for (int i = 0; i < kernel_.input_count; ++i) streams[i].row_step *= turns;
    for (Index turn = 0; turn < turns; ++turn) {
      for (int i = 0; turn > 0 && i < kernel_.input_count; ++i) streams[i].data += streams[i].row_step / turns;
      kernel_.go_down(streams, states, divide_up(tile.rows.count - turn, turns), tile.columns.count);
    }
  }

  /// Folds with up to this many inputs keep their streams on the stack.
  static constexpr int most_in_place = 8;

  const FoldKernel& kernel_;
  OperandList operands_;
  const Operand& result_;
  const FoldLoops loops_;
  const Loops& kept_ = loops_.kept;
  const Loops& reduced_ = loops_.folded;
  /// Lanes go across the results, and the kernel down the reduced axes.
  bool down_;
  bool is_direct_;
  /// No operand needs a buffer, not even to be repeated.
  bool is_in_place_;
  bool fetches_ahead_;
};

/// Submits a fold in some quicker way, or returns false. It gets the stage and the kernel as they were kept, and the
/// tree that is folded.
using FoldShortcut = bool (*)(const Stage<Host>& stage, const FoldKernel& fold, const void* tree, Operand& result);

/// A FoldShortcut, so that only a program that reduces some of its axes compiles it.
template <class Device>
[[gnu::noinline]] bool try_narrow_fold(const Stage<Device>& stage, const FoldKernel& fold, const void* /*tree*/,
                                       Operand& result) {
  if ((stage.folded_axes >> last_axis & 1U) != 0 && heaviest(stage.folded).strides[last_axis] == 1) return false;
  const FoldLoops loops(stage, stage.folded, {&result, 1});
  if (!NarrowReduction::suits(loops)) return false;
  if (!stage.reporting.say({"SIMD across joined rows, pairwise"}))
    Planned<NarrowReduction>(fold, stage.folded, result, loops).submit();
  return true;
}

[[gnu::noinline]] inline void submit_fold(const Stage<Host>& stage, const FoldKernel& fold, Operand& result) {
  const FoldLoops loops(stage, stage.folded, {&result, 1});
  const Planned<Reduction> reduction(fold, stage.folded, result, loops);
  if (stage.reporting.note != nullptr && stage.reporting.say({reduction->description(), ", pairwise"})) return;
  if (!is_recording() || !reduction->try_dense()) reduction.submit();
}

/// Without a map after it, the fold writes the target. With one, it writes scratch memory, which that map reads.
template <class Device>
[[gnu::noinline]] void run_reduce(const Stage<Device>& bound, const FoldKernel& code, const void* folded_lanes,
                                  const MapKernel* after, const void* lanes, FoldShortcut shortcut, const void* tree) {
  const Stage<Device>& stage = kept(bound);
  const FullShape& shape = stage.targets[0].shape;
  const bool needs_room = after != nullptr && !stage.reporting.dry_run;
  const Workspace room(needs_room ? shape.count() * code.result_size : 0);
  Operand sums = after != nullptr ? dense_operand(nullptr, room.data(), shape, code.result_size) : stage.targets[0];
  Operand& result = kept(OperandList{&sums, 1})[0];
  const FoldKernel on_lanes = code.on(folded_lanes);
  const FoldKernel& fold = kept(on_lanes);
  if (shortcut == nullptr || !shortcut(stage, fold, tree, result)) submit_fold(stage, fold, result);
  if (!needs_room) return;
  const Workspace table(stage.operands.count * Index{sizeof(Operand)});
  const OperandList operands{static_cast<Operand*>(table.data()), stage.operands.count};
  for (int slot = 0; slot < operands.count; ++slot) {
    operands[slot] = stage.folded.holds(stage.operands[slot]) ? result : stage.operands[slot];
  }
  run_map(kept(after->on(lanes)), operands, stage.targets, shape, {});
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
