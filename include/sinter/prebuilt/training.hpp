#pragma once

// What sinter::prebuilt holds of sinter/nn.hpp: the tape, the gradients of the named operations, and the optimizers.

#include "sinter/autograd/batch_norm_rule.hpp"
#include "sinter/autograd/recorder.hpp"
#include "sinter/data/inherited_streams.hpp"
#include "sinter/nn/cross_entropy.hpp"
#include "sinter/nn/layers.hpp"
#include "sinter/optim/optim.hpp"
#include "sinter/prebuilt/stages.hpp"

#define SINTER_HOST_RECORDING(instance) SINTER_CLASS(instance, Recording<Host>)

#define SINTER_CUDA_RECORDING(instance)                             \
  SINTER_CLASS(instance, Recording<Cuda>)                           \
  SINTER_FUNCTION(instance, cuda::launch_attention_gradients<Cuda>) \
  SINTER_FUNCTION(instance, cuda::list_current_streams<Cuda>)       \
  SINTER_FUNCTION(instance, cuda::enter_streams<Cuda>)

// The gradients of 16-bit values are float, so only float and double have these.
#define SINTER_GRADIENTS(instance, T, Device)                                    \
  SINTER_CLASS(instance, Backward<T, Device>)                                    \
  SINTER_CLASS(instance, PullbackOutputs<T, Device>)                             \
  SINTER_FUNCTION(instance, run_backward<T, Device>)                             \
  SINTER_FUNCTION(instance, linear_entry<T, Device>)                             \
  SINTER_FUNCTION(instance, view_entry<T, Device>)                               \
  SINTER_FUNCTION(instance, gather_entry<T, Device>)                             \
  SINTER_FUNCTION(instance, sum_entry<T, Device>)                                \
  SINTER_CLASS(instance, AttentionGradients<T, Device>)                          \
  SINTER_FUNCTION(instance, formula_entry<Softmax, T, Device, 1, the_result, T>) \
  SINTER_FUNCTION(instance, formula_entry<LogSoftmax, T, Device, 1, the_result, T>)
#define SINTER_GRADIENTS_float SINTER_GRADIENTS
#define SINTER_GRADIENTS_double SINTER_GRADIENTS
#define SINTER_GRADIENTS_float16(...)
#define SINTER_GRADIENTS_bfloat16(...)

#define SINTER_ATTENTION_GRADIENTS_Host(instance, T) SINTER_FUNCTION(instance, host::attending::run_backward<T>)
#define SINTER_ATTENTION_GRADIENTS_Cuda(instance, T)                                                   \
  SINTER_FUNCTION(instance, cuda::run_attention_gradients<T, AttentionTree<T, NoFunctor>, ScoreSlope>) \
  SINTER_FUNCTION(instance, cuda::run_attention_gradients<T, MaskedAttentionTree<T>, ScoreSlope>)

#define SINTER_TRAINING(instance, T, Device)                                                                         \
  SINTER_GRADIENTS_##T(instance, T, Device) SINTER_ATTENTION_GRADIENTS_##Device(instance, T)                         \
      SINTER_FUNCTION(instance, new_trainable<T, Device>) SINTER_FUNCTION(instance, product_entry<T, Device>)        \
          SINTER_FUNCTION(instance, norm_entry<true, T, T, Device>) SINTER_FUNCTION(                                 \
              instance, norm_entry<false, T, T, Device>) SINTER_FUNCTION(instance, take_batch_statistics<T, Device>) \
              SINTER_FUNCTION(instance, take_running_statistics<T, Device>)                                          \
                  SINTER_FUNCTION(instance, batch_norm_entry<T, T, Device>)                                          \
                      SINTER_FUNCTION(instance, run_cross_entropy<true, true, T, T, Index, Device>)                  \
                          SINTER_FUNCTION(instance, run_cross_entropy<true, false, T, T, Index, Device>)             \
                              SINTER_FUNCTION(instance, fill_within<T, Device>)                                      \
                                  SINTER_FUNCTION(instance, new_bucket<T, Device>)                                   \
                                      SINTER_FUNCTION(instance, update_bucket<T, Device, SgdOptions>)                \
                                          SINTER_FUNCTION(instance, update_bucket<T, Device, AdamOptions<false>>)    \
                                              SINTER_FUNCTION(instance, update_bucket<T, Device, AdamOptions<true>>)

#ifdef SINTER_USES_PREBUILT
namespace sinter::detail {

SINTER_HOST_RECORDING(extern template)
SINTER_FOR_PREBUILT_ELEMENTS(SINTER_TRAINING, extern template, Host)
#ifdef __CUDACC__
SINTER_CUDA_RECORDING(extern template)
SINTER_FOR_PREBUILT_ELEMENTS(SINTER_TRAINING, extern template, Cuda)
#endif

}  // namespace sinter::detail
#endif
