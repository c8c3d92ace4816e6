#pragma once

#include "sinter/host/fold_kernel.hpp"
#include "sinter/host/map.hpp"
#include "sinter/lower/loop_plans.hpp"

// A reduction is cut into pieces of a size that float sums can bear, whose states are merged pairwise. The pieces
// follow from the shape alone, so the result does not depend on the number of threads.

namespace sinter::detail::host {

/// How many rows of this length to take across the lanes at a time, so that they stay in the first cache.
constexpr Index lanes_across(Index length) {
  return larger(2 * staged_elements / (length * fold_lanes), 1) * fold_lanes;
}

inline namespace SINTER_HOST_LOOPS {

/// The states of `count` results, in blocks of `fold_lanes`.
class States {
 public:
  States(const FoldKernel& kernel, Index count, void* memory)
      : kernel_(kernel), count_(count), data_(static_cast<char*>(memory)) {}

  static Index bytes(const FoldKernel& kernel, Index count) {
    return divide_up(count, fold_lanes) * kernel.states_bytes;
  }
  void* data() const { return data_; }

  [[gnu::noinline]] void clear() const {
    for (Index block = 0; block < blocks(); ++block) kernel_.clear(at(block));
  }
  [[gnu::noinline]] void merge(const States& other) const {
    for (Index block = 0; block < blocks(); ++block) kernel_.merge(at(block), other.at(block), lanes());
  }

  /// `results` has room for whole blocks. `reduced` values went into each.
  void finish(Index reduced, char* results) const {
    for (Index block = 0; block < blocks(); ++block) {
      const Index first = larger(smaller(block * fold_lanes, count_ - fold_lanes), 0);
      kernel_.finish(at(block), lanes(), reduced, results + first * kernel_.result_size);
    }
  }

  /// Sets these to the merged states of pieces `first` to `last`; `fold(piece, states)` adds one to cleared states.
  template <class Fold>
  void fold_pairwise(Index first, Index last, const Fold& fold) const {
    if (last - first <= 1) {
      clear();
      if (last > first) fold(first, data_);
      return;
    }
    const Scratch spare(static_cast<std::size_t>(deepest_halving * bytes(kernel_, count_)));
    halve(first, last, fold, static_cast<char*>(spare.data()));
  }

 private:
  /// Halving a count of 64 bits ends after this many levels.
  static constexpr Index deepest_halving = 64;

  Index blocks() const { return divide_up(count_, fold_lanes); }
  int lanes() const { return static_cast<int>(smaller(count_, fold_lanes)); }
  char* at(Index block) const { return data_ + block * kernel_.states_bytes; }

  template <class Fold>
  [[gnu::noinline]] void halve(Index first, Index last, const Fold& fold, char* spare) const {
    if (last - first == 1) {
      clear();
      return fold(first, data_);
    }
    const Index middle = first + (last - first) / 2;
    const States second(kernel_, count_, spare);
    halve(first, middle, fold, spare);
    second.halve(middle, last, fold, spare + bytes(kernel_, count_));
    merge(second);
  }

  const FoldKernel& kernel_;
  Index count_;
  char* data_;
};

/// Reduces the operands of a fold into `result`, which has the stage's kept axes.
class Reduction {
 public:
  [[gnu::noinline]] Reduction(const FoldKernel& kernel, const Stage<Host>& stage, Operand& result)
      : kernel_(kernel), operands_(stage.folded), result_(result), loops_(stage, stage.folded, {&result, 1}) {
    const bool reduces_nearest =
        magnitude(reduced_.stride(loops_.guide, 0)) == 1 && reduced_.extent(0) >= least_length_along;
    down_ = kernel.can_go_down() && !reduces_nearest && kept_.turns() >= least_results_across;
    const Loops& along = down_ ? kept_ : reduced_;
    is_direct_ = along.extent(0) >= fold_lanes && are_packed_along(along, operands_);
    is_in_place_ = is_direct_ && kernel.input_count <= most_in_place;
    for (int i = 0; i < kernel.input_count; ++i) is_in_place_ &= along.stride(operands_[kernel.inputs[i]], 0) == 1;
  }

  const char* description() const { return down_ ? "SIMD across the results" : "SIMD along the reduced axis"; }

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
    if (!down_) return kernel_.go_along(streams, tile.rows.count, tile.columns.count, {states, nullptr});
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
  Operand& result_;
  const FoldLoops loops_;
  const Loops& kept_ = loops_.kept;
  const Loops& reduced_ = loops_.folded;
  /// Lanes go across the results, and the kernel down the reduced axes.
  bool down_;
  bool is_direct_;
  /// No operand needs a buffer, not even to be repeated.
  bool is_in_place_;
};

/// Without a map after it, the fold writes the target. With one, it writes scratch memory, which that map reads.
template <class Device>
[[gnu::noinline]] void run_reduce(const Stage<Device>& stage, const FoldKernel& code, const void* folded_lanes,
                                  const MapKernel* after = nullptr, const void* lanes = nullptr) {
  const FoldKernel fold = code.on(folded_lanes);
  const FullShape& shape = stage.targets[0].shape;
  const bool needs_room = after != nullptr && !stage.reporting.dry_run;
  const Scratch scratch(static_cast<std::size_t>(needs_room ? shape.count() * fold.result_size : 0));
  Operand result =
      after != nullptr ? dense_operand(nullptr, scratch.data(), shape, fold.result_size) : stage.targets[0];
  const Reduction reduction(fold, stage, result);
  if (stage.reporting.note != nullptr && stage.reporting.say({reduction.description(), ", pairwise"})) return;
  reduction.run();
  if (after == nullptr) return;
  const Scratch table(static_cast<std::size_t>(stage.operands.count) * sizeof(Operand));
  const OperandList operands{static_cast<Operand*>(table.data()), stage.operands.count};
  for (int slot = 0; slot < operands.count; ++slot) {
    operands[slot] = stage.folded.holds(stage.operands[slot]) ? result : stage.operands[slot];
  }
  run_map(after->on(lanes), operands, stage.targets, shape, {});
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
