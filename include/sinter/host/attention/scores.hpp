#pragma once

#include "sinter/host/attention/layout.hpp"
#include "sinter/host/map.hpp"

// The scores of an attention, with all its options, one window at a time.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::attending {

/// The loops that are compiled for an attention's own tree. Each is null where it has no such part.
template <class R>
struct OwnLoops {
  const MapKernel* offsets = nullptr;
  void (*through)(const void* functor, Index length, ScorePositions at, R* scores, R* slopes) = nullptr;
  const void* functor = nullptr;
};

inline namespace SINTER_HOST_LOOPS {

/// One thread's window of the scores.
template <class R>
class ScoreWindow {
 public:
  ScoreWindow(const Layout& layout, const OwnLoops<R>& loops, Index most_rows, Index most_keys)
      : pitch(padded_pitch(dense::pad_to(most_keys, score_lanes))),
        layout_(layout),
        loops_(loops),
        size_(most_rows * pitch) {}

  void carve(Carver& carver) {
    carver.take(scores, size_);
    carver.take(offsets_, loops_.offsets != nullptr ? size_ : 0);
    carver.take(words_, drops() ? size_ : 0);
  }

  /// Moves to some rows and keys, less the last keys that none of the rows sees. False if that leaves none.
  [[gnu::noinline]] bool move_to(Span its_rows, const Sight* sights, Span its_keys) {
    rows = its_rows;
    sights_ = sights;
    keys = {its_keys.first, smaller(its_keys.count, most_keys(sights, rows.count) - its_keys.first)};
    if (keys.count > 0 && loops_.offsets != nullptr) {
      compute_offsets();
      keys.count = shown_keys();
    }
    if (keys.count > 0 && drops()) {
      read_tile(layout_.stage.operands[layout_.problem.words_slot], layout_.tile_of(rows, keys),
                reinterpret_cast<char*>(words_), pitch);
    }
    return keys.count > 0;
  }

  /// Applies the options to the scaled products in `scores`. With `slopes`, it writes the functor's derivative there.
  [[gnu::noinline]] void finish(R* slopes = nullptr) const {
    const Rows all = padded();
    hide_unseen();
    if (loops_.offsets != nullptr) clones_of<ApplyOffsets<R>>.best()(all, scores, offsets_, true);
    for (Index row = 0; loops_.through != nullptr && row < rows.count; ++row) {
      loops_.through(loops_.functor, all.length, {sights_[row].position, keys.first, static_cast<int>(keys.count - 1)},
                     scores + row * pitch, slopes != nullptr ? slopes + row * pitch : nullptr);
    }
    if (loops_.offsets != nullptr && loops_.through != nullptr)
      clones_of<ApplyOffsets<R>>.best()(all, scores, offsets_, false);
    if (loops_.offsets != nullptr || loops_.through != nullptr) hide_unseen();
  }

  /// Zeroes the elements of an array that dropout drops, and scales the others.
  void drop(R* values, double scale) const {
    if (!drops()) return;
    narrow_clone<Drop<R>, Rows, R*, const std::uint32_t*, KeptByDropout, R>()(
        padded(), values, words_, KeptByDropout::with_dropout(layout_.problem.dropout), static_cast<R>(scale));
  }

  Rows padded() const { return {rows.count, dense::pad_to(keys.count, score_lanes), pitch}; }
  bool has_functor() const { return loops_.through != nullptr; }

  const Index pitch;
  R* scores = nullptr;
  Span rows = {};
  Span keys = {};

 private:
  static_assert(score_lanes >= map_lanes, "a map writes at least one of its blocks");

  bool drops() const { return layout_.problem.dropout > 0; }

  void compute_offsets() const {
    const MapKernel& kernel = *loops_.offsets;
    const Operand* operands = &layout_.stage.operands[layout_.problem.offsets_slot];
    const Tile tile = layout_.tile_of(rows, keys);
    const Stager stager(tile, map_lanes);
    Index bytes = 0;
    for (int i = 0; i < kernel.input_count; ++i) bytes += stager.buffer_bytes(operands[kernel.inputs[i]]);
    StreamScratch inputs(kernel.input_count, bytes);
    for (int i = 0; i < kernel.input_count; ++i)
      inputs.streams[i] = stager.open(operands[kernel.inputs[i]], inputs.buffer);
    const Stream output{reinterpret_cast<char*>(offsets_), sizeof(R), pitch * Index{sizeof(R)}};
    kernel.run(inputs.streams, &output, rows.count, larger(keys.count, map_lanes));
  }

  /// Up to the last key that the offsets show to any row.
  Index shown_keys() const {
    Index shown = 0;
    for (Index row = 0; row < rows.count && shown < keys.count; ++row) {
      Index end = keys.count;
      while (end > shown && offsets_[row * pitch + end - 1] == math::lowest<R>()) --end;
      shown = end;
    }
    return shown;
  }

  void hide_unseen() const {
    const Index length = padded().length;
    for (Index row = 0; row < rows.count; ++row) {
      const Index seen = larger(smaller(sights_[row].keys - keys.first, keys.count), 0);
      for (Index column = seen; column < length; ++column) scores[row * pitch + column] = math::lowest<R>();
    }
  }

  const Layout& layout_;
  const OwnLoops<R>& loops_;
  Index size_;
  const Sight* sights_ = nullptr;
  R* offsets_ = nullptr;
  std::uint32_t* words_ = nullptr;
};

/// Copies some rows of the queries, or of what has their shape, into rows that lie `pitch` apart.
template <class T>
[[gnu::noinline]] void pack_rows(const Layout& layout, const Operand& operand, Span rows, Index width, Computed<T>* to,
                                 Index pitch) {
  layout.for_each_run(rows, [&](const Side& run, Index skipped) {
    Matrices<T>().pack(Layout::rows_of(operand, run), run.count, width, pitch, to + skipped * pitch);
  });
}

/// Below this many multiplications, waking another thread costs more than it saves.
inline constexpr Index least_shared_multiplications = Index{1} << 17;

template <class Body>
void run_attention_tasks(const Layout& layout, Index tasks, const Body& body) {
  const AttentionProblem& problem = layout.problem;
  const double work = static_cast<double>(layout.key_heads * layout.head_rows) * static_cast<double>(problem.keys) *
                      static_cast<double>(problem.width + problem.value_width());
  const Index shares = work < least_shared_multiplications ? 1 : tasks;
  parallel_for(shares, [&](Index share) {
    for (Index task = share; task < tasks; task += shares) body(task);
  });
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::attending
SINTER_STRICT_FLOAT_END
