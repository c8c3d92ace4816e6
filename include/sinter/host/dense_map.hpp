#pragma once

#include <cstdint>

#include "sinter/host/map_kernel.hpp"
#include "sinter/host/recording.hpp"
#include "sinter/host/threads.hpp"
#include "sinter/host/vectors.hpp"

// A small map over packed elements, which needs no tiles.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host {
inline namespace SINTER_HOST_LOOPS {

/// Whether all of these lie in memory as the row-major tensor `first` does.
inline bool are_dense_as(const Operand& first, OperandList operands) {
  bool alike = true;
  for (const Operand& operand : operands)
    alike = alike && operand.source == Source::memory && operand.strides == first.strides;
  return alike;
}

inline constexpr int most_dense_streams = 12;
/// Beyond this many elements a plan costs nothing beside the work, and may know better.
inline constexpr Index most_unplanned = Index{1} << 20;

/// Whether work on so many elements gains nothing from a plan. One may share more than `most_unshared` between threads.
inline bool suits_one_call(Index count, Index most_unshared = 2 * task_elements - 1) {
  return count <= most_unshared || (count <= most_unplanned && thread_count() == 1);
}

/// Runs a kernel on fewer than `map_lanes` four-byte elements, through one block for each stream. They are copied in
/// chunks that are as wide as the kernel's loads where possible, which then need not wait. Spare lanes repeat a chunk.
template <int Chunk>
struct ShortMap {
  using Word = std::uint32_t;

  SINTER_HOST_FN static void copy(char* to, Index to_first, const char* from, Index from_first) {
    typename Simd<Word, Chunk>::Vector chunk;
    Simd<Word, Chunk>::load(chunk, reinterpret_cast<const Word*>(from) + from_first);
    Simd<Word, Chunk>::store(reinterpret_cast<Word*>(to) + to_first, chunk);
  }

  SINTER_HOST_FN static void run(const MapKernel& kernel, const Stream* streams, Index count) {
    alignas(64) char blocks[most_dense_streams][map_lanes * sizeof(Word)];
    Stream staged[most_dense_streams];
    const int output = kernel.input_count;
    for (int i = 0; i <= output; ++i) {
      staged[i] = {blocks[i], sizeof(Word), 0};
      for (Index first = 0; i < output && first < map_lanes; first += Chunk) {
        copy(blocks[i], first, streams[i].data, smaller(first, count - Chunk));
      }
    }
    kernel.loop.best()(kernel.tree, staged, staged + output, 1, 0, 1);
    for (Index first = 0; first < count; first += Chunk) {
      copy(streams[output].data, smaller(first, count - Chunk), blocks[output], first);
    }
  }
};

/// Whether a kernel can run on `count` packed elements of its inputs and of the output after them, without a plan.
inline bool suits_dense_map(const MapKernel& kernel, const Stream* streams, Index count) {
  if (count >= map_lanes) return true;
  bool fits = kernel.input_count < most_dense_streams;
  for (int i = 0; i <= kernel.input_count; ++i) fits &= streams[i].step == 4;
  return fits;
}

[[gnu::noinline]] inline void run_dense_map(const MapKernel& kernel, const Stream* streams, Index count) {
  if (count >= map_lanes) return kernel.run(streams, streams + kernel.input_count, 1, count);
  const auto wide = best_clone<ShortMap<16>, const MapKernel&, const Stream*, Index>();
  (count >= 16 ? wide : count >= 4 ? ShortMap<4>::run : ShortMap<1>::run)(kernel, streams, count);
}

/// Submits a small map whose operands are all dense, which needs no planning. False for any other.
inline bool try_small_dense_map(const MapKernel& kernel, OperandList operands, OperandList targets,
                                const FullShape& shape) {
  const Operand& target = targets[0];
  const Index count = shape.count();
  if (!suits_one_call(count) || targets.count > 1 || kernel.input_count >= most_dense_streams ||
      !is_row_major(shape.dims(), target.strides.dims()) || !are_dense_as(target, operands)) {
    return false;
  }
  Stream all[most_dense_streams];
  for (int i = 0; i <= kernel.input_count; ++i) {
    const Operand& operand = i < kernel.input_count ? operands[kernel.inputs[i]] : target;
    all[i] = {operand.address(), operand.element_size, 0};
  }
  if (!suits_dense_map(kernel, all, count)) return false;
  const auto* streams = static_cast<const Stream*>(kept(all, (kernel.input_count + 1) * Index{sizeof(Stream)}));
  if (count % map_lanes != 0) return submit([&kernel, streams, count] { run_dense_map(kernel, streams, count); }), true;
  submit([loop = kernel.loop.best(), tree = kernel.tree, streams, output = streams + kernel.input_count,
          blocks = count / map_lanes] { loop(tree, streams, output, 1, 0, blocks); });
  return true;
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
SINTER_STRICT_FLOAT_END
