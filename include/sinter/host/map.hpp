#pragma once

#include "sinter/core/float_mode.hpp"
#include "sinter/host/dense_map.hpp"
#include "sinter/host/gemm/part.hpp"
#include "sinter/host/gemm/tuning.hpp"
#include "sinter/host/memory.hpp"
#include "sinter/host/staging.hpp"
#include "sinter/host/streaming.hpp"
#include "sinter/host/threads.hpp"
#include "sinter/lower/stage.hpp"

namespace sinter::detail::host {

/// Calls `work(first, last)` on runs of `count` pieces of about `size` elements, on as many threads as that is worth.
template <class Work>
void for_runs_of_pieces(Index count, Index size, const Work& work) {
  const Index most = smaller(count, count * size / task_elements);
  const Index threads = most > 1 ? thread_count() : 1;
  // Several tasks for each thread even out their speeds, but only long ones are worth taking from another's cache.
  const Index each =
      threads == 1 ? 1 : smaller(larger(count * size / (long_task_elements * threads), 1), most_tasks_for_each_thread);
  const Index tasks = smaller(larger(most, 1), threads * each);
  parallel_for(tasks, [&](Index task) { work(count * task / tasks, count * (task + 1) / tasks); });
}

template <class Work>
void for_each_piece(Index count, Index size, const Work& work) {
  for_runs_of_pieces(count, size, [&](Index first, Index last) {
    for (Index i = first; i < last; ++i) work(i);
  });
}

/// Scratch memory for a kernel's streams, followed by their buffers.
class StreamScratch {
 public:
  [[gnu::noinline]] StreamScratch(int count, Index buffer_bytes)
      : scratch_(static_cast<std::size_t>(table_bytes(count) + buffer_bytes)),
        streams(static_cast<Stream*>(scratch_.data())),
        buffer(static_cast<char*>(scratch_.data()) + table_bytes(count)) {}

 private:
  static Index table_bytes(int count) {
    return divide_up(count * Index{sizeof(Stream)}, cache_line_bytes) * cache_line_bytes;
  }

  Scratch scratch_;

 public:
  Stream* const streams;
  char* buffer;
};

inline namespace SINTER_HOST_LOOPS {

[[gnu::noinline]] inline void map_tile(const MapKernel& kernel, OperandList operands, OperandList targets,
                                       const Tile& tile, const Operand* streamed_from = nullptr) {
  const Stager stager(tile, map_lanes);
  if (kernel.is_copy && stager.is_direct(targets[0]) && !stager.is_direct(operands[kernel.inputs[0]])) {
    const Grid to = grid_of(targets[0], tile);
    return read_tile(operands[kernel.inputs[0]], tile, to.data, tile.is_packed ? tile.columns.count : to.row_stride);
  }
  Index bytes = 0;
  for (int i = 0; i < kernel.input_count; ++i) bytes += stager.buffer_bytes(operands[kernel.inputs[i]]);
  for (const Operand& target : targets) bytes += stager.buffer_bytes(target);
  StreamScratch scratch(2 * kernel.input_count + targets.count + 1, bytes);
  Stream* outputs = scratch.streams + kernel.input_count;
  for (int i = 0; i < kernel.input_count; ++i)
    scratch.streams[i] = stager.open(operands[kernel.inputs[i]], scratch.buffer);
  for (int i = 0; i < targets.count; ++i) outputs[i] = stager.open_target(targets[i], scratch.buffer);
  if (streamed_from != nullptr && stager.is_direct(*streamed_from) && stager.is_direct(targets[0])) {
    const Stream input = stream_in_place(*streamed_from, tile);
    StreamedMap{kernel, 0, scratch.streams, outputs + 1, *outputs, input}.run(tile.kernel_rows(),
                                                                              tile.kernel_columns());
    return finish_streaming();
  }
  kernel.run(scratch.streams, outputs, tile.kernel_rows(), larger(tile.kernel_columns(), map_lanes));
  if (bytes == 0) return;
  for (int i = 0; i < targets.count; ++i) stager.close_target(targets[i], outputs[i]);
}

/// Whether a kernel can read or write all of these without a buffer, given long enough runs of this loop.
[[gnu::noinline]] inline bool are_packed_along(const Loops& loops, OperandList operands) {
  bool packed = true;
  for (const Operand& operand : operands) {
    const Index stride = loops.stride(operand, 0);
    packed &= operand.source == Source::step || (operand.source == Source::memory && (stride == 0 || stride == 1));
  }
  return packed;
}

constexpr bool is_short_row(Index columns) { return columns < 2 * map_lanes && columns != map_lanes; }

/// How a map is cut into tiles.
struct MapPlan {
  MapPlan(const FullShape& shape, OperandList operands, OperandList targets, bool is_copy) : loops(shape, all_axes) {
    if (loops.count > 1) {
      loops.follow(targets[0]);
      loops.merge(operands, targets);
    }
    const Index width = loops.extent(0);
    is_packed = loops.count > 1 && is_short_row(width);
    is_direct = !is_packed && are_packed_along(loops, operands) && are_packed_along(loops, targets);
    is_transposing =
        !is_direct && !is_packed && (loops.pair_with_transposed(operands) || loops.pair_with_transposed(targets));
    columns = smaller(width, is_direct ? task_elements : is_transposing ? large_transposed_side : staged_elements);
    if (loops.count <= 1) return;
    if (is_transposing) {
      rows = shape.count() < large_transpose_elements ? small_transposed_side : large_transposed_side;
    } else {
      // A copy needs no buffer.
      const bool is_unbuffered = is_direct || (is_copy && !is_packed && are_packed_along(loops, targets));
      rows = is_unbuffered ? smaller(task_elements / columns, most_direct_rows) : staged_elements / columns;
      for (const Operand& operand : operands) {
        if (operand.source == Source::gathered) rows = larger(rows, gathered_rows);
      }
    }
  }

  const char* description() const {
    if (is_transposing) return "tiles transposed in cache";
    if (is_packed) return "short rows packed in cache";
    return is_direct ? "straight from memory" : "some operands packed in cache";
  }

  Loops loops;
  Index rows = 1;
  Index columns;
  bool is_packed;
  bool is_direct;
  bool is_transposing;
};

/// Where every operand of short rows is either dense or the same in each row, many rows can be joined into one, and the
/// latter staged only once. False for any other map.
[[gnu::noinline]] inline bool try_joining_rows(const MapKernel& kernel, OperandList operands, OperandList targets,
                                               const Loops& loops) {
  const Index width = loops.extent(0);
  const Index joined = map_lanes * divide_up(least_joined_blocks, width);
  const Index lines = loops.extent(1) / joined;
  const int count = kernel.input_count + targets.count;
  const auto operand = [&](int i) -> const Operand& {
    return i < kernel.input_count ? operands[kernel.inputs[i]] : targets[i - kernel.input_count];
  };
  bool suits = loops.count == 2 && lines >= least_joined_lines;
  for (int i = 0; suits && i < count; ++i) {
    const Index row_stride = loops.stride(operand(i), 1);
    suits = operand(i).source == Source::memory &&
            (row_stride == 0 || (row_stride == width && loops.stride(operand(i), 0) == 1));
  }
  if (!suits) return false;

  const Index line = joined * width;
  StreamScratch all(count, count * line * Index{2 * sizeof(double)});
  for (int i = 0; i < count; ++i) {
    const Index size = operand(i).element_size;
    all.streams[i] = {operand(i).address(), size, line * size};
    if (loops.stride(operand(i), 1) != 0) continue;
    read_tile(operand(i), {{&loops, 1, 0, joined}, {&loops, 0, 0, width}}, all.buffer, width);
    all.streams[i] = {std::exchange(all.buffer, all.buffer + line * size), size, 0};
  }
  for_runs_of_pieces(lines, line, [&](Index first, Index last) {
    const StreamScratch own(count, 0);
    for (int i = 0; i < count; ++i) (own.streams[i] = all.streams[i]).data += first * all.streams[i].row_step;
    kernel.run(own.streams, own.streams + kernel.input_count, last - first, line);
  });
  const Side rest{&loops, 1, lines * joined, loops.extent(1) - lines * joined};
  if (rest.count > 0) map_tile(kernel, operands, targets, {rest, {&loops, 0, 0, width}, true});
  return true;
}

/// A map in tiles.
class TiledMap {
 public:
  [[gnu::noinline]] TiledMap(const MapKernel& kernel, OperandList operands, OperandList targets, const FullShape& shape)
      : kernel_(kernel), operands_(operands), targets_(targets), plan_(shape, operands, targets, kernel.is_copy) {
    if (!is_one_row() && !kernel.is_costly) streamed_from_ = source_to_stream_from(operands, targets);
  }

  const char* description() const { return plan_.description(); }

  [[gnu::noinline]] void run() const {
    const Loops& loops = plan_.loops;
    const Index width = loops.extent(0);
    if (is_one_row()) return map_tile(kernel_, operands_, targets_, {{&loops, 1, 0, 1}, {&loops, 0, 0, width}});
    if (plan_.is_packed && try_joining_rows(kernel_, operands_, targets_, loops)) return;
    const Sides rows(loops, 1, plan_.rows, plan_.is_packed ? plan_.rows : 1);
    const Index strips = divide_up(width, plan_.columns);
    // Plain arithmetic needs twice the elements to be worth a thread.
    const Index cost = rows[0].count * plan_.columns / (plan_.is_direct && !kernel_.is_costly ? 2 : 1);
    for_each_piece(rows.count() * strips, cost, [&](Index i) {
      const Index first = i % strips * plan_.columns;
      map_tile(kernel_, operands_, targets_,
               {rows[i / strips], {&loops, 0, first, smaller(plan_.columns, width - first)}, plan_.is_packed},
               streamed_from_);
    });
  }

 private:
  bool is_one_row() const { return plan_.loops.count <= 1 && plan_.loops.extent(0) <= plan_.columns; }

  const MapKernel& kernel_;
  OperandList operands_;
  OperandList targets_;
  MapPlan plan_;
  const Operand* streamed_from_ = nullptr;
};

/// The kernel and the operands have been kept.
[[gnu::noinline]] inline void run_map(const MapKernel& kernel, OperandList operands, OperandList targets,
                                      const FullShape& shape, Reporting reporting) {
  if (reporting.note == nullptr && try_small_dense_map(kernel, operands, targets, shape)) return;
  const Planned<TiledMap> map(kernel, operands, targets, shape);
  if (reporting.note == nullptr || !reporting.say({"SIMD, ", map->description()})) map.submit();
}

/// Runs a map on rectangles of its last two axes, as a GEMM finishes them.
class WindowedMap {
 public:
  WindowedMap(const MapKernel& kernel, const Stage<Host>& stage)
      : kernel_(kernel), stage_(stage), rows_(stage.shape, outer_axes), columns_(stage.shape, ~outer_axes) {
    rows_.merge(stage.operands, stage.targets);
  }

  static void run(const void* context, Index first_row, Index rows, Index first_column, Index columns) {
    const auto& self = *static_cast<const WindowedMap*>(context);
    map_tile(self.kernel_, self.stage_.operands, self.stage_.targets,
             {{&self.rows_, 0, first_row, rows}, {&self.columns_, 0, first_column, columns}, is_short_row(columns)});
  }

 private:
  MapKernel kernel_;
  const Stage<Host>& stage_;
  Loops rows_;
  Loops columns_;
};

/// A product on whose tiles a map is to run.
struct TiledProduct {
  const GemmCall* call;
  void (*run)(const GemmCall&, BlockHook);
};

/// Runs a map stage, on the tiles of a product if it names one.
template <class Device>
[[gnu::noinline]] void run_map_stage(const Stage<Device>& bound, const MapKernel& code, const void* lanes) {
  const MapKernel on_lanes = code.on(lanes);
  const MapKernel& kernel = kept(on_lanes);
  const Stage<Device>& stage = kept(bound);
  if (stage.on_tiles_of == nullptr) return run_map(kernel, stage.operands, stage.targets, stage.shape, stage.reporting);
  const auto& product = *static_cast<const TiledProduct*>(stage.on_tiles_of);
  // A map of the whole result starts sooner than one of a tile, which counts where either is small.
  if (stage.shape.count() <= dense::tuning::group_elements || product.call->m * product.call->n <= least_mapped_tile) {
    const FlushToZero flushing;
    product.run(*product.call, {});
    return run_map(kernel, stage.operands, stage.targets, stage.shape, {});
  }
  const WindowedMap windows(kernel, stage);
  product.run(*product.call, {&WindowedMap::run, &kept(windows)});
}

/// Copies one operand to one target, in tiles where one is transposed against the other.
template <class Device>
[[gnu::noinline]] void run_copy(const Stage<Device>& bound) {
  const Stage<Device>& stage = kept(bound);
  Loops loops(stage.shape, all_axes);
  loops.follow(stage.targets[0]);
  loops.merge(stage.operands, stage.targets);
  const bool transposes = loops.pair_with_transposed(stage.operands);
  if (stage.reporting.say({transposes ? "in tiles" : "row by row"})) return;
  submit([&from = stage.operands[0], &to = stage.targets[0], loops, transposes] {
    const Index width = loops.extent(0);
    const Index columns = smaller(width, transposes ? small_transposed_side : task_elements);
    const Sides rows(loops, 1, transposes ? small_transposed_side : task_elements / columns, 1);
    const Index strips = divide_up(width, columns);
    for_each_piece(rows.count() * strips, rows[0].count * columns, [&](Index i) {
      const Index first = i % strips * columns;
      const Tile tile{rows[i / strips], {&loops, 0, first, smaller(columns, width - first)}};
      copy_grid(grid_of(to, tile), grid_of(from, tile), tile.rows.count, tile.columns.count, to.element_size);
    });
  });
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
