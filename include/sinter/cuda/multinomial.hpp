#pragma once

#include "sinter/cuda/indexing.hpp"
#include "sinter/lower/evaluation.hpp"
#include "sinter/ops/multinomial.hpp"

namespace sinter::detail {
namespace cuda {

/// A row with no draw is reported, and gets 0, so that later kernels read a valid index. As a template it is compiled
/// only where used.
template <class Device>
__global__ void __launch_bounds__(block_threads) check_draws_kernel(Index* draws, Index rows, IndexFault* fault) {
  const Index row = Index{blockIdx.x} * block_threads + threadIdx.x;
  if (row >= rows || draws[row] >= 0) return;
  report_bad_index(fault, row, draws[row], BadElement::weights);
  draws[row] = 0;
}

template <class Device>
void launch_draw_check(const Stage<Device>& stage) {
  const Index rows = stage.shape.count();
  const unsigned blocks = checked_blocks(divide_up(rows, block_threads));
  if (stage.reporting.note != nullptr && stage.reporting.say({counted(blocks, "block")})) return;
  Launch launch(stage.device, stage.label);
  check_draws_kernel<Device><<<blocks, block_threads, 0, launch.stream()>>>(
      reinterpret_cast<Index*>(stage.targets[0].address()), rows, launch.index_fault());
  launch.check();
}

}  // namespace cuda

/// The next wait throws.
template <>
struct DrawCheck<Cuda> {
  template <class Device>
  static void run(const Tensor<Index, 1, Device>& draws) {
    Operand operand = operand_of(draws);
    Stage<Device> stage({"multinomial: check the draws"}, &cuda::launch_draw_check<Device>, nullptr, {&operand, 1},
                        {&operand, 1});
    Evaluation<Device>(draws.device()).run(stage);
  }
};

}  // namespace sinter::detail
