#pragma once

#include "sinter/cuda/fused/launch.hpp"
#include "sinter/cuda/gemm.hpp"
#include "sinter/cuda/reduce.hpp"
#include "sinter/cuda/row.hpp"
#include "sinter/cuda/scatter.hpp"

namespace sinter::detail {

/// The templates are defined outside the class, and so not inline, which lets a prebuilt library hold them.
template <>
struct Stages<Cuda> {
  template <class Tree, class Outputs>
  static void map(const Stage<Cuda>& stage);
  template <class Tree, class Outputs, bool OverAllAxes>
  static void reduce(const Stage<Cuda>& stage);
  template <class Tree, class Outputs, bool Ends>
  static void row(const Stage<Cuda>& stage);
  template <class From, class To, bool Adds>
  static void scatter(const Stage<Cuda>& stage);
  template <class Device = Cuda>
  static void copy(const Stage<Device>& stage);
  template <class T>
  static GemmRemainder gemm(Cuda device, const GemmCall& call, Reporting reporting, const Stage<Cuda>* epilogue);

  template <class Device = Cuda>
  static FusionChoice choose_fusion(const Stage<Device>& stage) {
    return cuda::choose_fusion(stage);
  }

  template <class Tree, class Outputs, Ending How, class Rider>
  static void fused(const Stage<Cuda>& stage) {
    cuda::run_fused<Tree, Outputs, How, Rider>(stage);
  }

  /// The kernels check their indices, and the next wait throws.
  static void check_indices(const char* /*operation*/, const Operand& /*indices*/, const Operand& /*source*/) {}
};

template <class Tree, class Outputs>
void Stages<Cuda>::map(const Stage<Cuda>& stage) {
  cuda::MapParameters<Tree, Tree::slots + Outputs::size> parameters{{}, {}, *static_cast<const Tree*>(stage.tree)};
  cuda::launch_tiled(stage, reinterpret_cast<const void*>(&cuda::map_kernel<cuda::Bare<Tree>, cuda::Bare<Outputs>>),
                     &parameters, parameters.table, parameters.table.slots, parameters.tiling,
                     cuda::width_of<Tree, Outputs>);
}

template <class Tree, class Outputs, bool OverAllAxes>
void Stages<Cuda>::reduce(const Stage<Cuda>& stage) {
  using Head = NodeAt<fold_slot<Tree>, Tree>;
  cuda::ReduceParameters<Tree, Tree::slots + Outputs::size> parameters{{}, {}, *static_cast<const Tree*>(stage.tree)};
  cuda::launch_reduction(stage,
                         reinterpret_cast<const void*>(&cuda::reduce_kernel<cuda::Bare<Tree>, cuda::Bare<Outputs>>),
                         &parameters, parameters.table, parameters.table.slots, parameters.plan, cuda::width_of<Head>,
                         sizeof(typename Head::reducer::State));
}

template <class Tree, class Outputs, bool Ends>
void Stages<Cuda>::row(const Stage<Cuda>& stage) {
  static constexpr cuda::RowFacts<Tree, Ends> facts;
  constexpr int width = cuda::width_of<Tree, Outputs>;
  cuda::RowParameters<Tree, Tree::slots + Outputs::size> parameters{{}, {}, *static_cast<const Tree*>(stage.tree)};
  const cuda::RowKernels kernels{
      reinterpret_cast<const void*>(&cuda::row_in_registers_kernel<cuda::Bare<Tree>, cuda::Bare<Outputs>, Ends>),
      reinterpret_cast<const void*>(&cuda::row_in_passes_kernel<cuda::Bare<Tree>, cuda::Bare<Outputs>, Ends>),
      width,
      cuda::held_chunks<width>,
      Ends,
      facts.merged_slots,
      facts.has_pass,
      facts.is_read_packed,
      facts.is_packed_in_step};
  cuda::launch_rows(stage, kernels, &parameters, parameters.table, parameters.table.slots, parameters.plan);
}

template <class From, class To, bool Adds>
void Stages<Cuda>::scatter(const Stage<Cuda>& stage) {
  cuda::launch_scatter<From, To, Adds>(stage);
}

template <class Device>
void Stages<Cuda>::copy(const Stage<Device>& stage) {
  cuda::launch_copy(stage);
}

template <class T>
GemmRemainder Stages<Cuda>::gemm(Cuda device, const GemmCall& call, Reporting reporting,
                                 const Stage<Cuda>* /*epilogue*/) {
  if (reporting.note != nullptr) {
    const GemmRemainder left = cuda::describe_gemm<T>(device, call, *reporting.note);
    if (reporting.dry_run || left.product) return left;
  }
  return cuda::gemm<T>(device, call);
}

}  // namespace sinter::detail
