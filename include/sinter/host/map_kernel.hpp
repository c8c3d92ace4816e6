#pragma once

#include <cstring>

#include "sinter/host/memory.hpp"
#include "sinter/host/readers.hpp"

// The loop that is compiled for each map: whole blocks of packed elements, and no more. Whatever is not packed
// (strides, broadcasts, gathers, random bits) is put in small buffers first, by code that is compiled once.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host {

using MapFunction = void(const void* tree, const Stream* inputs, const Stream* outputs, Index rows, Index column,
                         Index blocks);

struct MapKernel : Kernel<MapFunction> {
  /// For rows of at least `map_lanes` columns. An output may be an input too.
  void run(const Stream* streams, const Stream* outputs, Index rows, Index columns) const {
    if (rows == 0) return;
    if (columns % map_lanes != 0) return run_ragged(streams, outputs, rows, columns);
    loop.best()(tree, streams, outputs, rows, 0, columns / map_lanes);
  }

  MapKernel on(const void* lanes) const {
    MapKernel bound = *this;
    bound.tree = lanes;
    return bound;
  }

  int output_count;
  bool is_costly;
  /// Its one output is its one input, so that can be put straight into the target.
  bool is_copy;

 private:
  /// A ragged end is one more block that overlaps the last. In place, it is computed first and stored last.
  [[gnu::noinline]] void run_ragged(const Stream* streams, const Stream* outputs, Index rows, Index columns) const {
    MapFunction* const function = loop.best();
    const Index last = columns - map_lanes;
    bool is_in_place = false;
    for (int i = 0; i < input_count; ++i) {
      for (int output = 0; output < output_count; ++output) is_in_place |= streams[i].data == outputs[output].data;
    }
    const Index room = is_in_place ? rows * map_lanes * Index{2 * sizeof(double)} : 0;
    const Scratch scratch(static_cast<std::size_t>(output_count * (room + Index{sizeof(Stream)})));
    char* memory = static_cast<char*>(scratch.data());
    auto* ends = reinterpret_cast<Stream*>(memory + output_count * room);
    for (int i = 0; i < output_count; ++i) {
      const auto [data, size, row_step] = outputs[i];
      ends[i] =
          is_in_place ? Stream{memory + i * room, size, map_lanes * size} : Stream{data + last * size, size, row_step};
    }
    if (is_in_place) function(tree, streams, ends, rows, last, 1);
    function(tree, streams, outputs, rows, 0, columns / map_lanes);
    if (!is_in_place) return function(tree, streams, ends, rows, last, 1);
    for (int i = 0; i < output_count; ++i) {
      for (Index row = 0; row < rows; ++row) {
        std::memcpy(outputs[i].data + row * outputs[i].row_step + last * outputs[i].step,
                    ends[i].data + row * ends[i].row_step, static_cast<std::size_t>(ends[i].row_step));
      }
    }
  }
};

inline namespace SINTER_HOST_LOOPS {

/// Computes whole blocks of some rows. The inputs are read from `column` on; the outputs start where they point.
template <class Tree, class Outputs, Scalars Mask, class Positions = CountTo<Outputs::size>>
struct MapLoop;
template <class Tree, class... Outputs, Scalars Mask, int... I>
struct MapLoop<Tree, Pack<Outputs...>, Mask, Ints<I...>> {
  SINTER_HOST_FN static void run(const void* erased, const Stream* inputs, const Stream* outputs, Index rows,
                                 Index column, Index blocks) {
    const Tree tree = *static_cast<const Tree*>(erased);
    Index row = 0;
    do {
      Cursor cursor{inputs, row, column, map_lanes, 0};
      auto reader = reader_of<Mask>(tree, cursor);
      auto to = pack(reinterpret_cast<Raw<Outputs>*>(outputs[I].data + row * outputs[I].row_step)...);
      Prefetcher<Mask != 0> prefetcher(cursor);
      Index left = blocks;
      do {
        prefetcher.template advance<map_lanes>();
        SINTER_SIMD_LOOP
        SINTER_UNROLL_VECTORS(4)
        for (int lane = 0; lane < map_lanes; ++lane) {
          const auto value = reader[lane];
          // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8_t is a number.
          ((at<I>(to)[lane] = static_cast<Raw<Outputs>>(output_value<I>(value))), ...);
        }
        if constexpr (Mask == 0 && is_costly<Tree>) reader.template prefetch<map_lanes>();
        reader.advance();
        ((at<I>(to) += map_lanes), ...);
      } while (--left > 0);
    } while (++row < rows);
  }
};

/// The kernel of a tree, without the tree's values. A named row operation has one loop, whatever its operand.
template <class Tree, class Outputs, Scalars Mask = 0>
inline constexpr MapKernel map_kernel{{clones_of<MapLoop<LanesOf<Tree>, Outputs, Mask>>, inputs_of<Tree>.slots,
                                       inputs_of<Tree>.count, sizeof(LanesOf<Tree>)},
                                      Outputs::size,
                                      is_costly<LanesOf<Tree>>,
                                      Outputs::size == 1 && std::same_as<LanesOf<Tree>, Input<TypeAt<0, Outputs>>>};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
SINTER_STRICT_FLOAT_END
