#pragma once

#include "sinter/cuda/convolution/direct.hpp"
#include "sinter/cuda/convolution/planner.hpp"
#include "sinter/cuda/convolution/tiled.hpp"

namespace sinter::detail {
namespace cuda {

/// The kernels of a stage, with their WindowParameters and the parts of those that planning writes.
struct ConvolutionLaunch {
  const void* tiled_kernel;
  const void* direct_kernel;
  void* parameters;
  Layout& layout;
  Slot* slots;
  WindowPlan& plan;
  int sum_size;
};

[[gnu::cold]] inline std::string describe_convolution(const WindowPlan& plan, bool is_direct, unsigned blocks) {
  return text({counted(blocks, "block"),
               is_direct ? ", direct" : text({", tiles of ", window_tile, " x ", window_tile}),
               plan.pieces.value > 1 ? text({", ", plan.pieces.value, " blocks a sum"}) : ""});
}

template <class Device>
[[gnu::noinline]] void launch_convolution(const ConvolutionStage<Device>& stage, ConvolutionPart result,
                                          const ConvolutionLaunch& call) {
  WindowPlan& plan = call.plan;
  const WindowPlanner planner(stage, result, plan);
  const unsigned blocks = checked_blocks(planner.blocks());
  if (stage.reporting.note != nullptr && stage.reporting.say({describe_convolution(plan, planner.is_direct(), blocks)}))
    return;
  TableWriter table(call.layout, call.slots, stage.map().operands, stage.targets);
  planner.write(table);
  const auto partial_bytes = static_cast<std::size_t>(planner.partial_sums() * call.sum_size);
  const StorageRef partials = partial_bytes > workspace_bytes(0)
                                  ? allocate(current_queue(stage.device), partial_bytes, Purpose::tensor)
                                  : StorageRef();
  Launch launch(stage.device, stage.label);
  table.watch_indices(launch);
  if (partial_bytes > 0) {
    plan.partials = partials ? partials->data : launch.workspace().data;
    plan.tickets = launch.tickets();
  }
  launch_kernel(launch, planner.is_direct() ? call.direct_kernel : call.tiled_kernel, blocks, block_threads,
                call.parameters);
}

}  // namespace cuda

template <>
struct ConvolutionKernels<Cuda> {
  /// The three parts of a convolution share their kernels.
  template <ConvolutionPart Result, class T, class Tree, class Outputs>
  static void launch(const Stage<Cuda>& stage) {
    using cuda::Bare;
    cuda::WindowParameters<Tree, Tree::slots + Outputs::size> given{{}, {}, *static_cast<const Tree*>(stage.tree)};
    cuda::launch_convolution(
        static_cast<const ConvolutionStage<Cuda>&>(stage), Result,
        {reinterpret_cast<const void*>(&cuda::tiled_convolution_kernel<Bare<T>, Bare<Tree>, Bare<Outputs>>),
         reinterpret_cast<const void*>(&cuda::direct_convolution_kernel<Bare<T>, Bare<Tree>, Bare<Outputs>>), &given,
         given.table, given.table.slots, given.plan, sizeof(Computed<T>)});
  }
};

}  // namespace sinter::detail
