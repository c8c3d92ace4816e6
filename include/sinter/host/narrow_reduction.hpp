#pragma once

// A reduction down a few columns would leave most lanes empty. So it lays many rows end to end as one line, reduces
// down those lines, and then merges the lanes that stand for the same column.

#include "sinter/host/fold_states.hpp"
#include "sinter/host/map.hpp"
#include "sinter/lower/loop_plans.hpp"

namespace sinter::detail::host {
inline namespace SINTER_HOST_LOOPS {

class NarrowReduction {
 public:
  static bool suits(const FoldLoops& loops) {
    const Index width = loops.kept.extent(0);
    return width > 1 && width < fold_lanes && loops.folded.count == 1 && loops.keeps_nearest_axis() &&
           loops.folded.extent(0) >= least_narrow_lines * rows_in_line(width);
  }

  NarrowReduction(const FoldKernel& kernel, OperandList operands, const Operand& result, const FoldLoops& loops)
      : kernel_(kernel),
        operands_(operands),
        result_(result),
        loops_(loops),
        width_(loops.kept.extent(0)),
        joined_(rows_in_line(width_)),
        line_(joined_ * width_),
        lines_(loops.folded.extent(0) / joined_) {
    for (int i = 0; i < kernel.input_count; ++i) {
      if (!is_dense(input(i)) && !repeats(input(i))) piece_lines_ = staged_elements / line_;
    }
  }

  [[gnu::noinline]] void run() const {
    const Index groups = loops_.kept.turns(1);
    const Index pieces = divide_up(lines_, piece_lines_);
    const Index work = lines_ * line_;
    const Index parts =
        groups >= enough_parts ? 1 : larger(smaller(smaller(pieces, enough_parts), work / task_elements), 1);
    if (parts == 1) return for_each_piece(groups, work, [&](Index group) { reduce_group(group, pieces, 1); });
    for (Index group = 0; group < groups; ++group) reduce_group(group, pieces, parts);
  }

 private:
  /// Longer lines waste fewer lanes at their end, and cost more to merge.
  static Index rows_in_line(Index width) { return (width <= fold_lanes / 4 ? 2 * fold_lanes : 4 * fold_lanes) / width; }

  const Operand& input(int i) const { return operands_[kernel_.inputs[i]]; }

  bool is_dense(const Operand& x) const {
    return x.source == Source::memory && loops_.kept.stride(x, 0) == 1 && loops_.folded.stride(x, 0) == width_;
  }
  bool repeats(const Operand& x) const { return x.source != Source::gathered && loops_.folded.stride(x, 0) == 0; }

  void reduce_group(Index group, Index pieces, Index parts) const {
    const Side columns{&loops_.kept, 0, group * width_, width_};
    const Index bytes = States::bytes(kernel_, line_);
    const Scratch scratch(
        static_cast<std::size_t>(parts * bytes + kernel_.states_bytes + Index{fold_lanes} * kernel_.result_size));
    char* const memory = static_cast<char*>(scratch.data());
    const auto states_of = [&](Index part) { return States(kernel_, line_, memory + part * bytes); };
    parallel_for(parts, [&](Index part) {
      states_of(part).fold_pairwise(pieces * part / parts, pieces * (part + 1) / parts, [&](Index piece, void* states) {
        const Index first = piece * piece_lines_;
        fold_lines(columns, first * joined_, smaller(piece_lines_, lines_ - first), states);
      });
    });
    for (Index part = 1; part < parts; ++part) states_of(0).merge(states_of(part));

    const States totals(kernel_, width_, memory + parts * bytes);
    totals.clear();
    kernel_.merge_columns(totals.data(), memory, line_, line_, width_);
    if (const Index rest = loops_.folded.extent(0) - lines_ * joined_; rest > 0) {
      // The rows that fill no line are the end of one that overlaps the last.
      states_of(0).clear();
      fold_lines(columns, loops_.folded.extent(0) - joined_, 1, memory);
      kernel_.merge_columns(totals.data(), memory, line_, rest * width_, width_);
    }
    char* const results = memory + parts * bytes + kernel_.states_bytes;
    totals.finish(loops_.folded.extent(0), results);
    write_tile(result_, {{&loops_.kept, loops_.kept.count, 0, 1}, columns}, results, 0);
  }

  [[gnu::noinline]] void fold_lines(const Side& columns, Index first_row, Index lines, void* states) const {
    const auto staged_lines = [&](const Operand& x) { return is_dense(x) ? 0 : repeats(x) ? 1 : lines; };
    const auto buffer_bytes = [&](const Operand& x) { return pitch_for(staged_lines(x) * line_) * x.element_size; };
    Index bytes = 0;
    for (int i = 0; i < kernel_.input_count; ++i) bytes += buffer_bytes(input(i));
    StreamScratch scratch(kernel_.input_count, bytes);
    for (int i = 0; i < kernel_.input_count; ++i) {
      const Operand& x = input(i);
      const Tile tile{{&loops_.folded, 0, first_row, staged_lines(x) * joined_}, columns};
      scratch.streams[i] = {is_dense(x) ? grid_of(x, tile).data : scratch.buffer, x.element_size,
                            repeats(x) ? 0 : line_ * x.element_size};
      if (!is_dense(x)) read_tile(x, tile, std::exchange(scratch.buffer, scratch.buffer + buffer_bytes(x)), width_);
    }
    for (Index done = 0; done < lines; done += short_sum) {
      for (int i = 0; done > 0 && i < kernel_.input_count; ++i)
        scratch.streams[i].data += short_sum * scratch.streams[i].row_step;
      kernel_.go_down(scratch.streams, states, smaller(short_sum, lines - done), line_);
    }
  }

  const FoldKernel& kernel_;
  OperandList operands_;
  const Operand& result_;
  FoldLoops loops_;
  Index width_;
  /// The rows and the elements of a line.
  Index joined_;
  Index line_;
  Index lines_;
  Index piece_lines_ = piece_rows;
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
