#pragma once

// Training: autograd, losses, modules, optimizers and the data loader.

#include "sinter/core/headers_begin.hpp"
#include "sinter/nn/for_each_parameter.hpp"

#include "sinter/autograd/recorder.hpp"
#include "sinter/autograd/rope_rule.hpp"
#include "sinter/autograd/shift_rule.hpp"
#include "sinter/data/data.hpp"
#include "sinter/derivatives/custom_function.hpp"
#include "sinter/derivatives/transforms.hpp"
#include "sinter/nn/activations.hpp"
#include "sinter/nn/attention.hpp"
#include "sinter/nn/batch_norm.hpp"
#include "sinter/nn/convolution.hpp"
#include "sinter/nn/copy_state.hpp"
#include "sinter/nn/cross_entropy.hpp"
#include "sinter/nn/distributions.hpp"
#include "sinter/nn/freeze.hpp"
#include "sinter/nn/group_norm.hpp"
#include "sinter/nn/init.hpp"
#include "sinter/nn/layers.hpp"
#include "sinter/nn/losses.hpp"
#include "sinter/nn/pooling.hpp"
#include "sinter/nn/print.hpp"
#include "sinter/nn/recurrent.hpp"
#include "sinter/nn/sequential.hpp"
#include "sinter/optim/optim.hpp"
#include "sinter/sinter.hpp"

#ifdef SINTER_PREBUILT
#include "sinter/prebuilt/training.hpp"
#endif

#include "sinter/core/headers_end.hpp"
