#pragma once

#include "sinter/host/reduce.hpp"

// A row stage runs its steps one after another on a few rows at a time, which stay in cache between them.

namespace sinter::detail::host {

/// One step of a row stage. The last of a stage is the map that writes the targets.
struct RowStep {
  /// Its result's slot, and the first of its tree.
  int slot;
  int first;
  int result_size;
  /// Its tree is one leaf of the computed type, so its result can be that leaf's stream.
  bool is_copy;
  /// One of the two.
  MapKernel map;
  FoldKernel fold;

  bool folds() const { return fold.function != nullptr; }
};

inline namespace SINTER_HOST_LOOPS {

class RowProgram {
 public:
  [[gnu::noinline]] RowProgram(const Stage<Host>& stage, const RowStep* steps, int count)
      : stage_(stage),
        steps_(steps),
        count_(count),
        rows_(stage.shape, outer_axes),
        columns_({{1, 1, 1, 1, 1, 1, 1, INT64_MAX}}, all_axes) {
    const Operand& guide = heaviest(stage.operands);
    rows_.follow(guide);
    rows_.merge(stage.operands, stage.targets);
    for (int i = 0; i < count; ++i) longest_ = larger(longest_, length_of(steps[i]));
    const bool rows_are_nearest = rows_.stride(guide, 0) == 1 && rows_.extent(0) >= map_lanes && longest_ <= 4096;
    across_ = rows_are_nearest || (longest_ < fold_lanes && rows_.turns() * 3 >= longest_);
  }

  const char* description() const {
    return across_ ? "SIMD across the rows, in cache" : "SIMD along each row, in cache";
  }

  [[gnu::noinline]] void run() const {
    const Index height = across_ ? fold_lanes : smaller(larger(tile_elements / longest_, 1), fold_lanes);
    const Sides groups(rows_, 0, height, across_ ? fold_lanes : 1);
    for_each_piece(groups.count(), 4 * groups[0].count * longest_, [&](Index group) { run_group(groups[group]); });
  }

 private:
  static constexpr Index tile_elements = 8192;

  /// A step's result: a stream for each of its columns, or with `per_row` one packed value for each row.
  struct Value {
    Stream stream;
    bool per_row;
  };

  Index length_of(const RowStep& step) const {
    return &step == steps_ + count_ - 1 ? stage_.shape[last_axis] : stage_.operands[step.slot].length;
  }
  /// Whether the lanes of a step's kernel go across the rows.
  bool goes_across(const RowStep& step) const { return across_ || (!step.folds() && length_of(step) == 1); }

  Tile tile_of(const RowStep& step, const Side& rows) const {
    const Side columns{&columns_, 0, 0, length_of(step)};
    return goes_across(step) ? Tile{columns, rows} : Tile{rows, columns};
  }

  Index result_bytes(const RowStep& step, const Side& rows) const {
    if (step.folds()) return Index{fold_lanes} * step.result_size;
    const Tile tile = tile_of(step, rows);
    if (step.is_copy && input_of(step, 0).source != Source::step)
      return Stager(tile, fold_lanes).buffer_bytes(input_of(step, 0));
    return divide_up(tile.rows.count * pitch_for(tile.columns.count) * step.result_size, 64) * 64;
  }

  const Operand& input_of(const RowStep& step, int input) const {
    return stage_.operands[step.first + (step.folds() ? step.fold.inputs : step.map.inputs)[input]];
  }

  [[gnu::noinline]] void run_group(const Side& rows) const {
    const Index table_bytes = divide_up(stage_.operands.count * Index{sizeof(Value)}, 64) * 64;
    Index bytes = table_bytes;
    for (int i = 0; i + 1 < count_; ++i)
      bytes += stage_.operands[steps_[i].slot].same_as < 0 ? result_bytes(steps_[i], rows) : 0;
    const Scratch scratch(static_cast<std::size_t>(bytes));
    auto* values = static_cast<Value*>(scratch.data());
    char* room = static_cast<char*>(scratch.data()) + table_bytes;
    for (int i = 0; i + 1 < count_; ++i) {
      const RowStep& step = steps_[i];
      if (const int earlier = stage_.operands[step.slot].same_as; earlier >= 0) {
        values[step.slot] = values[earlier];
      } else {
        values[step.slot] = run_step(step, rows, values, room);
        room += result_bytes(step, rows);
      }
    }
    run_step(steps_[count_ - 1], rows, values, nullptr);
  }

  /// Its result goes to `room`, or without one to the targets.
  [[gnu::noinline]] Value run_step(const RowStep& step, const Side& rows, const Value* values, char* room) const {
    const Tile tile = tile_of(step, rows);
    const bool per_row = step.folds() || length_of(step) == 1;
    // Whatever a map leaves may be read by a fold, which has more lanes.
    const Stager stager(tile, room != nullptr ? fold_lanes : map_lanes);
    if (step.is_copy && room != nullptr) {
      const Operand& input = input_of(step, 0);
      if (input.source == Source::step) return values[&input - stage_.operands.first];
      if (!per_row) return {stager.open(input, room), false};
    }

    const int inputs = step.folds() ? step.fold.input_count : step.map.input_count;
    const OperandList targets = room == nullptr ? stage_.targets : OperandList{};
    const Index splat_bytes = rows.count * fold_lanes * Index{sizeof(Index)};
    Index bytes = step.folds() ? step.fold.states_bytes : 0;
    for (int i = 0; i < inputs; ++i) {
      bytes += input_of(step, i).source == Source::step ? splat_bytes : stager.buffer_bytes(input_of(step, i));
    }
    for (const Operand& target : targets) bytes += stager.buffer_bytes(target);
    StreamScratch scratch(2 * inputs + targets.count, bytes);
    for (int i = 0; i < inputs; ++i) {
      const Operand& input = input_of(step, i);
      if (input.source != Source::step) {
        scratch.streams[i] = stager.open(input, scratch.buffer);
      } else if (const Value& value = values[&input - stage_.operands.first]; value.per_row && !goes_across(step)) {
        scratch.streams[i] =
            splat(value.stream.data, 1, rows.count, static_cast<int>(value.stream.step), scratch.buffer);
        scratch.buffer += splat_bytes;
      } else {
        scratch.streams[i] = value.stream;
      }
    }

    if (step.folds()) {
      fold_rows(step.fold, tile, rows.count, scratch, room);
      pad(room, 1, rows.count, step.result_size);
      return {{room, step.result_size, 0}, true};
    }
    Stream* outputs = scratch.streams + inputs;
    Stream kept{room, step.result_size, per_row ? 0 : pitch_for(tile.columns.count) * step.result_size};
    for (int i = 0; i < targets.count; ++i) outputs[i] = stager.open_target(targets[i], scratch.buffer);
    const Index columns = larger(tile.columns.count, map_lanes);
    step.map.function(step.map.tree, scratch.streams, room != nullptr ? &kept : outputs, tile.rows.count, columns);
    for (int i = 0; i < targets.count; ++i) stager.close_target(targets[i], outputs[i]);
    if (room != nullptr) pad(room, tile.rows.count, columns, step.result_size);
    return {kept, per_row};
  }

  /// Fills the spare lanes of short rows with real values.
  static void pad(char* data, Index rows, Index columns, int size) {
    if (columns < fold_lanes)
      copy_grid({data + columns * size, fold_lanes, 1}, {data, fold_lanes, 0}, rows, fold_lanes - columns, size);
  }

  void fold_rows(const FoldKernel& kernel, const Tile& tile, Index count, const StreamScratch& scratch,
                 char* results) const {
    const Index length = across_ ? tile.rows.count : tile.columns.count;
    const Index piece = across_ ? piece_turns : piece_turns * fold_lanes;
    // The last piece takes the remainder too, so that none is shorter than a block.
    const Index pieces = length < 2 * piece ? smaller(length, 1) : length / piece;
    Stream* moved = scratch.streams + kernel.input_count;
    const States states(kernel, count, scratch.buffer);
    states.fold_pairwise(0, pieces, [&](Index i, void* into) {
      for (int input = 0; input < kernel.input_count; ++input) {
        moved[input] = scratch.streams[input];
        moved[input].data += i * piece * (across_ ? moved[input].row_step : moved[input].step);
      }
      const Index turns = i + 1 == pieces ? length - i * piece : piece;
      kernel.function(kernel.tree, moved, into, across_ ? turns : count, across_ ? count : turns, across_);
    });
    states.finish(length, results);
  }

  const Stage<Host>& stage_;
  const RowStep* steps_;
  int count_;
  Loops rows_;
  /// The last axis, however long a step's rows are.
  Loops columns_;
  Index longest_ = 1;
  bool across_;
};

template <int Slot, class Tree>
void add_step(RowStep*& next, const Tree& tree) {
  using Node = NodeAt<Slot, Tree>;
  if constexpr (IsStep<Node>) {
    using Inner = typename Node::tree_type;
    const Node& step = node_at<Slot>(tree);
    *next = {Slot, first_slot_of_step<Slot, Tree>, sizeof(typename Node::type), false, {}, {}};
    if constexpr (Node::role == Role::fold) {
      next->fold = fold_kernel(step);
    } else {
      next->map = map_kernel<Pack<typename Node::type>>(step.tree);
      if constexpr (!IsApply<Inner>) next->is_copy = std::same_as<typename Inner::stored, typename Inner::type>;
    }
    ++next;
  }
}

template <class Tree, class Outputs>
void run_row(const Stage<Host>& stage) {
  const Tree& tree = *static_cast<const Tree*>(stage.tree);
  RowStep steps[Tree::slots + 1];
  RowStep* next = steps;
  [&]<int... Slot>(Ints<Slot...>) { (add_step<Slot>(next, tree), ...); }
  (CountTo<Tree::slots>{});
  *next++ = {Tree::slots, 0, 0, false, map_kernel<Outputs>(tree), {}};
  const RowProgram program(stage, steps, static_cast<int>(next - steps));
  if (stage.reporting.note == nullptr || !stage.reporting.say({program.description()})) program.run();
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
