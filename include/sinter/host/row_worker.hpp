#pragma once

#include "sinter/host/reduce.hpp"
#include "sinter/host/row_pipeline.hpp"
#include "sinter/host/row_plan.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host {
inline namespace SINTER_HOST_LOOPS {

/// Runs groups of rows of one size. Where each stream comes from is worked out once, for all of them.
class RowWorker {
 public:
  [[gnu::noinline]] RowWorker(const RowPlan& plan, const Side& rows)
      : plan_(plan),
        operands_(plan.stage.operands),
        tables_(static_cast<Index>(table_bytes(plan))),
        buffers_(lay_out(rows)) {}

  /// With `goes_on`, the next call is for the rows that follow.
  [[gnu::noinline]] void run(const Side& rows, bool goes_on) {
    const bool is_folded = std::exchange(has_folded_next_, goes_on && early_fold_ != nullptr);
    for (Pass* pass = passes_; pass != passes_end_; ++pass) {
      (pass->across ? pass->tile.columns : pass->tile.rows).first = rows.first;
      for (int i = 0; i < pass->inputs; ++i) open(*pass, pass->ports[i], pass->streams[i], rows);
      const RowStep& step = *pass->step;
      if (&step == plan_.prefetching) aim_prefetch(pass->streams + pass->inputs, rows);
      if (pass->is_alias) {
        follow(values_[step.slot].stream, pass->streams[0]);
      } else if (step.role == Role::fold) {
        if (pass != early_fold_ || !is_folded) fold(*pass, rows.count);
      } else if (&step != plan_.last) {
        keep(*pass, rows);
      } else {
        write_targets(*pass, rows);
      }
    }
    is_warm_ = true;
  }

 private:
  /// A step's result: a stream for each of its columns, or with `per_row` one packed value for each row.
  struct Value {
    Stream stream;
    bool per_row;
  };

  enum class Route { in_place, staged, earlier, repeated };
  /// Where one input or target of a pass gets its stream from.
  struct Port {
    Route route;
    const Operand* operand;
    const Value* value;
    Index buffer;
  };

  struct Pass {
    const RowStep* step;
    Tile tile;
    int lanes;
    bool across;
    bool is_alias;
    int inputs;
    /// The ports are the inputs, then the targets. The streams are the inputs, two to prefetch, then the targets or,
    /// for a fold, a spare copy of those before.
    Port* ports;
    Stream* streams;
    Index result;
    Index states;
  };

  static std::size_t table_bytes(const RowPlan& plan) {
    auto ports = static_cast<std::size_t>(plan.stage.targets.count);
    for (const RowStep* step = plan.first; step <= plan.last; ++step)
      ports += static_cast<std::size_t>(step->input_count());
    return static_cast<std::size_t>(plan.stage.operands.count + 1) *
               (sizeof(Value) + sizeof(Pass) + 4 * sizeof(Stream)) +
           ports * (sizeof(Port) + 2 * sizeof(Stream));
  }

  char* buffer(Index offset) const { return static_cast<char*>(buffers_.data()) + offset; }
  Index reserve(Index bytes) {
    return std::exchange(reserved_, reserved_ + divide_up(bytes, cache_line_bytes) * cache_line_bytes);
  }

  /// Fills the tables, and returns the bytes of the buffers.
  Index lay_out(const Side& rows) {
    values_ = static_cast<Value*>(tables_.data());
    passes_end_ = passes_ = reinterpret_cast<Pass*>(values_ + operands_.count + 1);
    char* next = reinterpret_cast<char*>(passes_ + operands_.count + 1);
    for (const RowStep* step = plan_.first; step <= plan_.last; ++step) {
      const bool is_last = step == plan_.last;
      if (!is_last && operands_[step->slot].same_as >= 0) continue;
      const Side columns{&plan_.columns, 0, 0, plan_.length_of(*step)};
      const bool per_row = step->role == Role::fold || columns.count == 1;
      const bool across = plan_.across || (per_row && step->role != Role::fold);
      const int ports = step->input_count() + (is_last ? plan_.stage.targets.count : 0);
      Pass& pass = *passes_end_++;
      pass.step = step;
      pass.tile = {across ? columns : rows, across ? rows : columns};
      // Whatever a map leaves may be read by a fold, which has more lanes.
      pass.lanes = is_last ? map_lanes : fold_lanes;
      pass.across = across;
      pass.is_alias = step->is_copy && columns.count != 1;
      pass.inputs = step->input_count();
      pass.ports = reinterpret_cast<Port*>(next);
      pass.streams = reinterpret_cast<Stream*>(pass.ports + ports);
      next = reinterpret_cast<char*>(pass.streams + 2 * Index{ports + 2});
      pass.streams[pass.inputs].data = nullptr;
      for (int i = 0; i < ports; ++i) connect(pass, i);
      values_[step->slot].per_row = per_row;
      if (step->role == Role::fold) pass.states = reserve(States::bytes(step->fold, rows.count));
      if (!is_last && !pass.is_alias)
        pass.result =
            reserve((per_row ? pitch_for(rows.count) : pass.tile.rows.count * pitch_for(pass.tile.columns.count)) *
                    step->result_size);
    }
    if (plan_.pipelined != nullptr) early_fold_ = find_early_fold();
    return reserved_;
  }

  /// The first fold, if its streams and the target's only move on from one group of rows to the next.
  const Pass* find_early_fold() const {
    const Pass& last = passes_end_[-1];
    if (last.ports[last.inputs].route != Route::in_place) return nullptr;
    for (const Pass* pass = passes_; pass->tile.columns.count == plan_.length; ++pass) {
      for (int i = 0; i < pass->inputs; ++i) {
        if (pass->ports[i].route != Route::in_place && pass->ports[i].route != Route::earlier) return nullptr;
      }
      if (!pass->is_alias) return pass->step->role == Role::fold ? pass : nullptr;
    }
    return nullptr;
  }

  void connect(const Pass& pass, int i) {
    const Operand& operand =
        i < pass.inputs ? operands_[pass.step->input_slot(i)] : plan_.stage.targets[i - pass.inputs];
    if (operand.source == Source::step) {
      const Value& value = values_[operand.same_as >= 0 ? operand.same_as : pass.step->input_slot(i)];
      const bool repeats = value.per_row && !pass.across && (!is_scalar(pass.step->scalars, i));
      pass.ports[i] = {repeats ? Route::repeated : Route::earlier, nullptr, &value,
                       repeats ? reserve(pass.tile.rows.count * fold_lanes * Index{sizeof(Index)}) : 0};
      return;
    }
    const Stager stager(pass.tile, pass.lanes);
    pass.ports[i] = {stager.is_direct(operand) ? Route::in_place : Route::staged, &operand, nullptr,
                     reserve(stager.buffer_bytes(operand))};
    pass.streams[i < pass.inputs ? i : i + 2] = {nullptr, operand.element_size,
                                                 pass.tile.rows.stride(operand) * operand.element_size};
  }

  /// Makes a stream the same as another. Only its start differs from one group of rows to the next, and copying more
  /// than was just stored would stall the processor.
  void follow(Stream& stream, const Stream& source) const {
    if (!is_warm_) stream = source;
    stream.data = source.data;
  }

  [[gnu::noinline]] void stage(const Pass& pass, const Port& port, Stream& stream, const Side& rows) const {
    char* room = buffer(port.buffer);
    stream = port.route == Route::staged
                 ? Stager(pass.tile, pass.lanes).open(*port.operand, room)
                 : splat(port.value->stream.data, 1, rows.count, static_cast<int>(port.value->stream.step), room);
  }

  SINTER_HOST_FN void open(const Pass& pass, const Port& port, Stream& stream, const Side& rows) const {
    if (port.route == Route::earlier) return follow(stream, port.value->stream);
    if (port.route != Route::in_place) return stage(pass, port, stream, rows);
    stream.data = port.operand->address() + rows.offset(*port.operand) * stream.step;
  }

  /// Points the two prefetched streams at this group's target and at the next group's input.
  void aim_prefetch(Stream* streams, const Side& rows) const {
    const auto aim = [&](const Operand& operand, Index first) {
      const Side ahead{rows.loops, 0, smaller(first, plan_.rows.turns() - 1), 1};
      return Stream{operand.address() + ahead.offset(operand) * operand.element_size, 0,
                    ahead.stride(operand) * operand.element_size};
    };
    streams[0] = aim(plan_.stage.targets[0], rows.first);
    streams[1] = aim(plan_.guide, rows.first + rows.count);
  }

  void map(const Pass& pass, const Stream* outputs) const {
    const RowStep& step = *pass.step;
    (pass.across ? step.map : step.map_along)
        .run(pass.streams, outputs, pass.tile.rows.count, larger(pass.tile.columns.count, map_lanes));
  }

  void keep(const Pass& pass, const Side& rows) const {
    const int size = pass.step->result_size;
    Value& value = values_[pass.step->slot];
    if (const Pass& last = passes_end_[-1];
        pass.step == plan_.kept_in_target && last.ports[last.inputs].route == Route::in_place) {
      if (!is_warm_) value.stream = last.streams[last.inputs + 2];
      open(last, last.ports[last.inputs], value.stream, rows);
      return map(pass, &value.stream);
    }
    value.stream = {buffer(pass.result), size, value.per_row ? 0 : pitch_for(pass.tile.columns.count) * size};
    map(pass, &value.stream);
    if (!is_warm_) pad(value.stream.data, pass.tile.rows.count, larger(pass.tile.columns.count, map_lanes), size);
  }

  void write_targets(const Pass& pass, const Side& rows) const {
    const OperandList targets = plan_.stage.targets;
    const Port* ports = pass.ports + pass.inputs;
    Stream* outputs = pass.streams + pass.inputs + 2;
    for (int i = 0; i < targets.count; ++i) {
      char* room = buffer(ports[i].buffer);
      if (ports[i].route == Route::in_place) open(pass, ports[i], outputs[i], rows);
      if (ports[i].route == Route::staged) outputs[i] = Stager(pass.tile, pass.lanes).open_target(targets[i], room);
    }
    if (has_folded_next_) return write_and_fold_next(pass, *outputs, rows.count);
    if (plan_.streams && ports[0].route == Route::in_place && !pass.across) {
      const Stream input = stream_in_place(plan_.guide, pass.tile);
      return StreamedMap{pass.step->map_along, pass.step->scalars, pass.streams, outputs + 1, *outputs, input}.run(
          rows.count, pass.tile.columns.count);
    }
    map(pass, outputs);
    for (int i = 0; i < targets.count; ++i) {
      if (ports[i].route == Route::staged) Stager(pass.tile, pass.lanes).close_target(targets[i], outputs[i]);
    }
  }

  /// The fold's results change only at the end, when the map has read them.
  void write_and_fold_next(const Pass& last, const Stream& output, Index rows) const {
    const Pass& pass = *early_fold_;
    Stream* const next = pass.streams + pass.inputs + 2;
    for (int i = 0; i < pass.inputs; ++i) (next[i] = pass.streams[i]).data += rows * pass.streams[i].row_step;
    const PipelinedCall call{pass.step->fold.tree, last.step->map_along.tree, last.streams, output};
    pass.step->fold.with_totals(plan_.pipelined, &call, next, rows, plan_.length, {nullptr, buffer(pass.result)},
                                false);
  }

  void fold(const Pass& pass, Index count) const {
    const FoldKernel& kernel = pass.step->fold;
    const Index length = pass.across ? pass.tile.rows.count : pass.tile.columns.count;
    char* results = buffer(pass.result);
    if (!pass.across && length <= piece_rows * fold_lanes && length > 0) {
      kernel.go_along(pass.streams, count, length, {nullptr, results});
    } else {
      const States states(kernel, count, buffer(pass.states));
      fold_in_pieces(pass, states, count, length);
      states.finish(length, results);
    }
    if (is_warm_) return;
    pad(results, 1, count, kernel.result_size);
    values_[pass.step->slot].stream = {results, kernel.result_size, 0};
  }

  [[gnu::noinline]] static void fold_in_pieces(const Pass& pass, const States& states, Index count, Index length) {
    const FoldKernel& kernel = pass.step->fold;
    const bool across = pass.across;
    const Index piece = across ? piece_rows : piece_rows * fold_lanes;
    // The last piece takes the remainder too, so that none is shorter than a block.
    const Index pieces = length < 2 * piece ? smaller(length, 1) : length / piece;
    states.fold_pairwise(0, pieces, [&](Index i, void* into) {
      Stream* streams = pass.streams + (i > 0 ? pass.inputs + 2 : 0);
      if (i > 0) streams[pass.inputs].data = nullptr;
      for (int input = 0; i > 0 && input < pass.inputs; ++input) {
        const bool stays = !across && is_scalar(pass.step->scalars, input);
        streams[input] = pass.streams[input];
        streams[input].data += i * piece * (across ? streams[input].row_step : stays ? 0 : streams[input].step);
      }
      const Index turns = i + 1 == pieces ? length - i * piece : piece;
      across ? kernel.go_down(streams, into, turns, count) : kernel.go_along(streams, count, turns, {into, nullptr});
    });
  }

  /// Fills the spare lanes of short rows with real values. Those of the first group serve all.
  static void pad(char* data, Index rows, Index columns, int size) {
    if (columns < fold_lanes)
      copy_grid({data + columns * size, fold_lanes, 1}, {data, fold_lanes, 0}, rows, fold_lanes - columns, size);
  }

  const RowPlan& plan_;
  OperandList operands_;
  Value* values_ = nullptr;
  Pass* passes_ = nullptr;
  Pass* passes_end_ = nullptr;
  Index reserved_ = 0;
  /// It has run a group already.
  bool is_warm_ = false;
  /// The pass that runs a group early, beside the last pass of the group before.
  const Pass* early_fold_ = nullptr;
  bool has_folded_next_ = false;
  Workspace tables_;
  Workspace buffers_;
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
SINTER_STRICT_FLOAT_END
