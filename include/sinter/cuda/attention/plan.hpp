#pragma once

#include "sinter/cuda/indexing.hpp"
#include "sinter/stages/attention.hpp"

// How an attention is shared between blocks. A block owns some rows of one side, 16 for each warp, and streams tiles
// of the other side past them. It owns queries to find the result or their gradient, and keys to find the gradients of
// the keys and values. So no two blocks add to one element, and results repeat.
//
// Each side has two matrices: queries and the result's gradient, or keys and values. They are cut into panels of 64
// columns, which are numbered through both. One kernel therefore serves every width.

namespace sinter::detail::cuda {

inline constexpr int warp_rows = 16;
inline constexpr int panel_columns = 64;
inline constexpr int attention_warps = 4;
inline constexpr int attention_threads = attention_warps * warp_size;
/// The columns that a thread moves at once between memory and a warp's scratch.
inline constexpr int scratch_lanes = 4;
/// Keeps the rows of a warp's scratch in different banks.
inline constexpr int scratch_pitch = panel_columns + 8;

/// The loops of the table. The columns are the width, or the keys for what has the shape of the scores.
inline constexpr int length_loop = 0, heads_loop = 1, first_batch_loop = 2;

/// The sizes that follow from that of a panel's elements.
struct PanelShape {
  /// The streamed rows.
  int tile_rows;
  /// One vector more than the columns, which keeps rows in different banks.
  int pitch;
  /// How many panels of results a thread's registers hold. Wider results take more blocks, which repeat the scores.
  int held_panels;
  /// With fewer keys than this, a block saves less than merging its results costs.
  int fewest_split_keys;
  /// The numbers in a row of a split block's results: its panels, and then its largest score and its total.
  int partial_pitch = held_panels * panel_columns + scratch_lanes;
  int element_bytes;
  int computed_bytes;
};

template <class E>
inline constexpr PanelShape panel_shape{.tile_rows = sizeof(E) == 8 ? 32 : 64,
                                        .pitch = panel_columns + vector_bytes / int{sizeof(E)},
                                        .held_panels = sizeof(E) == 8 ? 1 : 2,
                                        .fewest_split_keys = 512 / int{sizeof(E)},
                                        .element_bytes = sizeof(E),
                                        .computed_bytes = sizeof(Computed<E>)};

/// The blocks that own one side.
struct OwnerGrid {
  /// They write the panels from `first_output` to before `end_output`, cut into `slices`.
  int first_output, end_output, slices;
  int row_blocks;
  /// How many blocks may share the keys of the same queries.
  int splits;
  unsigned blocks;
};

struct AttentionPlan {
  int queries, keys, key_heads, group;
  /// Of the first and the second matrices.
  int widths[2];
  int first_panels, all_panels;
  Causality causality;
  double scale, kept_scale;
  KeptByDropout is_kept;
  bool drops;
  bool offsets_vary_by_row, count_varies_by_head;

  /// The warps that own rows. Any others only help to load.
  int owning_warps;
  /// Whether a warp holds all its panels in shared memory, or loads each again for every tile.
  bool is_resident;
  int streamed_bytes, own_bytes, warp_bytes;
  int threads, shared_bytes;
  OwnerGrid of_queries, of_keys;

  /// What split blocks leave for the last of them.
  void* partials;
  unsigned* tickets;

  GradientScale previous[3];
};

/// What a block may ask for on every GPU of an architecture or later.
constexpr int most_attention_bytes(int architecture) { return (architecture < 80 ? 63 : 98) * 1024; }

class AttentionPlanner {
 public:
  /// A forward pass owns only first matrices.
  [[gnu::noinline]] AttentionPlanner(const Stage<Cuda>& stage, PanelShape panel, bool is_backward, AttentionPlan& plan)
      : stage_(stage), problem_(call_of(stage.tree).problem), panel_(panel), plan_(plan) {
    describe_problem();
    const Index rows = larger(problem_.queries() * problem_.group(), is_backward ? problem_.keys : 0);
    share_memory(rows, larger(problem_.keys, is_backward ? problem_.queries() : 0),
                 is_backward ? plan_.all_panels : plan_.first_panels);
  }

  /// The blocks that write some panels for this many rows of each key head.
  OwnerGrid grid(Index rows, int first_output, int end_output) const {
    const Index slices = divide_up(end_output - first_output, panel_.held_panels);
    const Index row_blocks = divide_up(rows, Index{plan_.owning_warps} * warp_rows);
    const Index heads = problem_.all_rows() / (problem_.queries() * problem_.group());
    return {first_output,
            end_output,
            static_cast<int>(slices),
            static_cast<int>(row_blocks),
            1,
            checked_blocks(heads * row_blocks * slices)};
  }

  /// Shares the keys between blocks where the queries alone would leave the GPU idle.
  void split_keys(OwnerGrid& grid) const {
    const Index parts = divide_up(problem_.keys, panel_.fewest_split_keys);
    grid.splits = static_cast<int>(larger(smaller(parts, plenty_of_blocks / grid.blocks), 1));
    grid.blocks *= static_cast<unsigned>(grid.splits);
  }

  /// Once the grids are known.
  void choose_threads() const {
    const bool has_room = plan_.of_queries.blocks + Index{plan_.of_keys.blocks} <= plenty_of_blocks;
    plan_.threads = has_room ? attention_threads : plan_.owning_warps * warp_size;
  }

  [[gnu::noinline]] void write_table(TableWriter& table) const {
    FullShape shape = problem_.shape;
    shape[row_axis] = larger(problem_.queries(), problem_.keys);
    table.set_columns(last_axis, problem_.keys);
    table.add_loops(Loops(shape, 1U << row_axis), 0);
    table.add_loops(Loops(shape, 1U << heads_axis), 0);
    Loops batches(shape, (1U << heads_axis) - 1);
    table.add_loops(batches, 0);
    table.choose_width(vector_bytes / 2, {}, {});
  }

 private:
  bool any_varies(int first_slot, int end_slot, int axis) const {
    bool varies = false;
    for (int slot = first_slot; slot < end_slot; ++slot) varies |= stage_.operands[slot].strides[axis] != 0;
    return varies;
  }

  void describe_problem() const {
    const AttentionProblem& problem = problem_;
    if (larger(problem.width, problem.value_width()) > longest_attention)
      fail<ShapeError>({"attention: a head may be 2^30 wide, not ", larger(problem.width, problem.value_width())});
    plan_.queries = static_cast<int>(problem.queries());
    plan_.keys = static_cast<int>(problem.keys);
    plan_.key_heads = static_cast<int>(checked_blocks(problem.key_heads));
    plan_.group = static_cast<int>(problem.group());
    plan_.widths[0] = static_cast<int>(problem.width);
    plan_.widths[1] = static_cast<int>(problem.value_width());
    plan_.first_panels = static_cast<int>(divide_up(larger(problem.width, 1), panel_columns));
    plan_.all_panels = plan_.first_panels + static_cast<int>(divide_up(problem.value_width(), panel_columns));
    plan_.causality = problem.causality;
    plan_.scale = problem.scale;
    plan_.kept_scale = problem.kept_scale();
    plan_.is_kept = KeptByDropout::with_dropout(problem.dropout);
    plan_.drops = problem.dropout > 0;
    plan_.offsets_vary_by_row = any_varies(problem.offsets_slot, problem.count_slot, row_axis) ||
                                (plan_.group > 1 && any_varies(problem.offsets_slot, problem.count_slot, heads_axis));
    plan_.count_varies_by_head = any_varies(problem.count_slot, problem.words_slot, heads_axis);
    for (int i = 0; i < 3; ++i) plan_.previous[i] = problem.previous[i];
  }

  /// Shared memory holds two streamed panels, and for each warp its own panels, its scratch and what dropout keeps.
  void share_memory(Index rows, Index streamed_rows, int own_panels) const {
    const int row_bytes = panel_.pitch * panel_.element_bytes;
    // Multiply-adds read only half of a short tile, so twice as many blocks of short sequences fit a multiprocessor.
    const bool is_short = panel_.element_bytes > 2 && streamed_rows <= panel_.tile_rows / 2;
    plan_.streamed_bytes = panel_.tile_rows / (is_short ? 2 : 1) * row_bytes;
    const int streamed_bytes = 2 * plan_.streamed_bytes;
    const int room = most_attention_bytes(gpu_of(stage_.device).architecture) - streamed_bytes;
    const int panel_bytes = warp_rows * row_bytes;
    const int scratch_bytes = warp_rows * scratch_pitch * (panel_.computed_bytes + (plan_.drops ? 1 : 0));
    const Index warps =
        smaller(smaller(divide_up(rows, warp_rows), attention_warps), room / (panel_bytes + scratch_bytes));
    plan_.owning_warps = static_cast<int>(warps);
    plan_.is_resident = warps * (Index{own_panels} * panel_bytes + scratch_bytes) <= room;
    plan_.own_bytes = (plan_.is_resident ? own_panels : 1) * panel_bytes;
    plan_.warp_bytes = plan_.own_bytes + scratch_bytes;
    plan_.shared_bytes = streamed_bytes + plan_.owning_warps * plan_.warp_bytes;
  }

  const Stage<Cuda>& stage_;
  const AttentionProblem& problem_;
  PanelShape panel_;
  AttentionPlan& plan_;
};

}  // namespace sinter::detail::cuda
