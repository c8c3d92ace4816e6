#pragma once

// A row stage that takes its steps one after another only reads in its first, and only writes in its last. The second
// cache can do both at once, so there one loop writes a group of rows while it folds the next.

#include "sinter/core/strict_float.hpp"
#include "sinter/host/fold_kernel.hpp"
#include "sinter/host/map_kernel.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host {

/// Stands for the tree of such a loop, whose other arguments are those of the fold.
struct PipelinedCall {
  const void* folded_tree;
  const void* mapped_tree;
  const Stream* inputs;
  Stream output;
};

inline namespace SINTER_HOST_LOOPS {

/// The map that FoldAlongLoop runs between its blocks. A ragged end is written twice, so no input may be the output.
template <class Tree, class Output, Scalars Mask>
struct MapBeside {
  template <class Reader>
  struct Blocks {
    SINTER_HOST_FN void operator()() {
      SINTER_SIMD_LOOP
      SINTER_UNROLL_VECTORS(8)
      for (int lane = 0; lane < fold_lanes; ++lane) to[lane] = static_cast<Raw<Output>>(reader[lane]);
      reader.advance();
      to += fold_lanes;
    }

    Reader reader;
    Raw<Output>* to;
  };

  SINTER_HOST_FN explicit MapBeside(const void* erased)
      : call(*static_cast<const PipelinedCall*>(erased)),
        folded_tree(call.folded_tree),
        tree(*static_cast<const Tree*>(call.mapped_tree)) {}

  SINTER_HOST_FN auto from(Index row, Index column) const {
    Cursor cursor{call.inputs, row, column, fold_lanes, 0};
    return Blocks<decltype(reader_of<Mask>(tree, cursor))>{
        reader_of<Mask>(tree, cursor),
        reinterpret_cast<Raw<Output>*>(call.output.data + row * call.output.row_step) + column};
  }

  PipelinedCall call;
  const void* folded_tree;
  Tree tree;
};

/// Absent for the baseline, which is bound by its arithmetic.
template <class Reducer, class Folded, class Mapped, class Output, Scalars Mask>
constexpr Clones<FoldFunction> pipelined_clones() {
  using Loop = FoldAlongLoop<FoldsAs<Reducer>, LanesOf<Folded>, 0, false, MapBeside<LanesOf<Mapped>, Output, Mask>>;
  if constexpr (has_clones) {
    return {{nullptr, &run_avx2<Loop, const void*, const Stream*, void*, Index, Index, bool>,
             &run_avx512<Loop, const void*, const Stream*, void*, Index, Index, bool>}};
  } else {
    return {};
  }
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
SINTER_STRICT_FLOAT_END
