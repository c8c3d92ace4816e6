#pragma once

// What sinter::prebuilt holds of sinter/sinter.hpp: planning, products, each device's runtime, and the kernels of the
// factories, the named row operations and attention.

#include "sinter/host/attention.hpp"
#include "sinter/host/backend.hpp"
#include "sinter/host/convolution.hpp"
#include "sinter/host/pooling.hpp"
#include "sinter/host/scan.hpp"
#include "sinter/lower/eval.hpp"
#include "sinter/ops/factories.hpp"
#include "sinter/prebuilt/switches.hpp"

#ifdef __CUDACC__
#include "sinter/cuda/attention/launch.hpp"
#include "sinter/cuda/backend.hpp"
#include "sinter/cuda/convolution/launch.hpp"
#include "sinter/cuda/pooling.hpp"
#include "sinter/cuda/scan.hpp"
#endif

namespace sinter::detail {

/// The kernel tree of a row operation on operands that are in memory.
template <class T, class Device, class Op, class... Parameters>
using RowTreeOf =
    typename BoundRows<Device,
                       Node<Op, T, 1, Device, Leaf<T, 1, Device>, Repeat<Leaf<T, 1, Device>, Parameters>...>>::Tree;

/// The kernel tree of an attention whose mask is in memory.
template <class T, class C = Computed<T>>
using MaskedAttentionTree = AttentionTree<T, NoFunctor, Input<T>, Apply<C, Where, Input<bool>, Literal<C>, Literal<C>>>;

}  // namespace sinter::detail

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types.
#define SINTER_PLANNING(instance, Device)                                             \
  SINTER_CLASS(instance, Evaluation<Device>)                                          \
  SINTER_CLASS(instance, GemmStage<Device>)                                           \
  SINTER_FUNCTION(instance, copy_compactly<Device>)                                   \
  SINTER_FUNCTION(instance, run_once<Device>)                                         \
  SINTER_FUNCTION(instance, bind_gather<Device>)                                      \
  SINTER_FUNCTION(instance, run_reducing<Device>)                                     \
  SINTER_FUNCTION(instance, run_reduction_to_targets<Device>)                         \
  SINTER_FUNCTION(instance, Stages<Device>::copy<Device>)                             \
  SINTER_FUNCTION(instance, fill<Index, Device>)                                      \
  SINTER_FUNCTION(instance, Stages<Device>::map<Input<Index>, Pack<Index>>)           \
  SINTER_FUNCTION(instance, Stages<Device>::map<Gathered<Index, Index>, Pack<Index>>) \
  SINTER_FUNCTION(instance, Stages<Device>::map<Apply<Index, Cast<Index>, Positions>, Pack<Index>>)

#define SINTER_STAGES(instance, T, Device)                                                         \
  SINTER_FUNCTION(instance, Stages<Device>::gemm<T>)                                               \
  SINTER_FUNCTION(instance, finish_product<T, false, Device>)                                      \
  SINTER_FUNCTION(instance, scatter_add<T, T, Device>)                                             \
  SINTER_FUNCTION(instance, fill<T, Device>)                                                       \
  SINTER_FUNCTION(instance, fill_at_random<Uniform<T>, T, Device>)                                 \
  SINTER_FUNCTION(instance, fill_at_random<Normal<T>, T, Device>)                                  \
  SINTER_FUNCTION(instance, Stages<Device>::map<Input<T>, Pack<T>>)                                \
  SINTER_FUNCTION(instance, Stages<Device>::map<Gathered<T, Index>, Pack<T>>)                      \
  SINTER_FUNCTION(instance, Stages<Device>::row<RowTreeOf<T, Device, Softmax>, Pack<T>, false>)    \
  SINTER_FUNCTION(instance, Stages<Device>::row<RowTreeOf<T, Device, LogSoftmax>, Pack<T>, false>) \
  SINTER_FUNCTION(instance, Stages<Device>::row<RowTreeOf<T, Device, RmsNorm, T>, Pack<T>, false>) \
  SINTER_FUNCTION(instance, Stages<Device>::row<RowTreeOf<T, Device, LayerNorm, T, T>, Pack<T>, false>)

#define SINTER_HOST_PLANNING(instance)                                                   \
  SINTER_PLANNING(instance, Host)                                                        \
  SINTER_STRUCT(instance, host::StateLoops<Sum<float>>)                                  \
  SINTER_STRUCT(instance, host::StateLoops<Mean<float>>)                                 \
  SINTER_STRUCT(instance, host::StateLoops<SumOfSquares<float>>)                         \
  SINTER_STRUCT(instance, host::StateLoops<Max<float>>)                                  \
  SINTER_STRUCT(instance, host::StateLoops<PositionOfExtreme<float, true>>)              \
  SINTER_FUNCTION(instance, host::convolution::convolve<ConvolutionPart::output, float>) \
  SINTER_FUNCTION(instance, host::convolution::convolve<ConvolutionPart::input, float>)  \
  SINTER_FUNCTION(instance, host::convolution::convolve<ConvolutionPart::weight, float>) \
  SINTER_FUNCTION(instance, host::run_map_stage<Host>)                                   \
  SINTER_FUNCTION(instance, host::run_reduce<Host>)                                      \
  SINTER_FUNCTION(instance, host::try_narrow_fold<Host>)                                 \
  SINTER_FUNCTION(instance, host::run_pooling<Host>)                                     \
  SINTER_FUNCTION(instance, host::run_row_stage<Host>)                                   \
  SINTER_FUNCTION(instance, host::run_scan<Host>)

#define SINTER_HOST_STAGES(instance, T, Device)                          \
  SINTER_STAGES(instance, T, Device)                                     \
  SINTER_FUNCTION(instance, Stages<Device>::cast_reader<T, Computed<T>>) \
  SINTER_FUNCTION(instance, host::attending::run_forward<T>)

#define SINTER_CUDA_PLANNING(instance)                           \
  SINTER_PLANNING(instance, Cuda)                                \
  SINTER_FUNCTION(instance, Runtime<Cuda>::allocate<Cuda>)       \
  SINTER_FUNCTION(instance, Runtime<Cuda>::adopt<Cuda>)          \
  SINTER_FUNCTION(instance, Runtime<Cuda>::touch<Cuda>)          \
  SINTER_FUNCTION(instance, Runtime<Cuda>::upload<Cuda>)         \
  SINTER_FUNCTION(instance, Runtime<Cuda>::download<Cuda>)       \
  SINTER_FUNCTION(instance, Runtime<Cuda>::transfer<Cuda>)       \
  SINTER_FUNCTION(instance, Runtime<Cuda>::reserve_random<Cuda>) \
  SINTER_FUNCTION(instance, Runtime<Cuda>::synchronize<Cuda>)    \
  SINTER_FUNCTION(instance, Runtime<Cuda>::memory_stats<Cuda>)   \
  SINTER_FUNCTION(instance, Platform<Cuda>::diagnose<void>)      \
  SINTER_FUNCTION(instance, cuda::launch_tiled<Cuda>)            \
  SINTER_FUNCTION(instance, cuda::launch_reduction<Cuda>)        \
  SINTER_FUNCTION(instance, cuda::launch_rows<Cuda>)             \
  SINTER_FUNCTION(instance, choose_surveyed<Cuda>)               \
  SINTER_FUNCTION(instance, cuda::choose_fusion<Cuda>)           \
  SINTER_FUNCTION(instance, cuda::launch_fused<Cuda>)            \
  SINTER_FUNCTION(instance, cuda::try_one_row<Cuda>)             \
  SINTER_FUNCTION(instance, cuda::launch_attention<Cuda>)        \
  SINTER_FUNCTION(instance, cuda::launch_convolution<Cuda>)      \
  SINTER_FUNCTION(instance, cuda::launch_pooling<Cuda>)          \
  SINTER_FUNCTION(instance, cuda::launch_scan<Cuda>)

#define SINTER_CUDA_STAGES(instance, T, Device)                                  \
  SINTER_STAGES(instance, T, Device)                                             \
  SINTER_FUNCTION(instance, try_fused_gemm<T, T, Device>)                        \
  SINTER_FUNCTION(instance, cuda::run_attention<T, AttentionTree<T, NoFunctor>>) \
  SINTER_FUNCTION(instance, cuda::run_attention<T, MaskedAttentionTree<T>>)
// NOLINTEND(bugprone-macro-parentheses)

#ifdef SINTER_USES_PREBUILT
namespace sinter::detail {

SINTER_HOST_PLANNING(extern template)
SINTER_FOR_PREBUILT_ELEMENTS(SINTER_HOST_STAGES, extern template, Host)
#ifdef __CUDACC__
SINTER_CUDA_PLANNING(extern template)
SINTER_FOR_PREBUILT_ELEMENTS(SINTER_CUDA_STAGES, extern template, Cuda)
#endif

}  // namespace sinter::detail
#endif
