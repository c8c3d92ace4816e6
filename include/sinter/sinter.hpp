#pragma once

// Tensors, expressions and both back ends. It needs only the standard library and, under nvcc, the CUDA toolkit.

#include "sinter/core/headers_begin.hpp"

#include "sinter/core/gpu.hpp"
#include "sinter/core/tf32.hpp"
#include "sinter/cuda/abilities.hpp"
#include "sinter/host/attention.hpp"
#include "sinter/host/backend.hpp"
#include "sinter/host/convolution.hpp"
#include "sinter/host/graph.hpp"
#include "sinter/host/index_copy.hpp"
#include "sinter/host/multinomial.hpp"
#include "sinter/host/pooling.hpp"
#include "sinter/host/quantize.hpp"
#include "sinter/host/scan.hpp"
#include "sinter/host/sort.hpp"
#include "sinter/io/print.hpp"
#include "sinter/lower/eval.hpp"
#include "sinter/ops/bitwise.hpp"
#include "sinter/ops/factories.hpp"
#include "sinter/ops/hyperbolic.hpp"
#include "sinter/ops/logarithms.hpp"
#include "sinter/ops/misspellings.hpp"
#include "sinter/ops/random_integers.hpp"
#include "sinter/ops/ranges.hpp"
#include "sinter/ops/rounding.hpp"
#include "sinter/ops/rows.hpp"
#include "sinter/ops/signs.hpp"
#include "sinter/ops/triangles.hpp"
#include "sinter/ops/trigonometry.hpp"
#include "sinter/ops/wrap.hpp"
#include "sinter/stages/concat.hpp"
#include "sinter/stages/lists.hpp"
#include "sinter/stages/quantize.hpp"
#include "sinter/stages/rope.hpp"
#include "sinter/stages/shifts.hpp"

#ifdef __CUDACC__
#include "sinter/cuda/attention/launch.hpp"
#include "sinter/cuda/backend.hpp"
#include "sinter/cuda/convolution/launch.hpp"
#include "sinter/cuda/index_copy.hpp"
#include "sinter/cuda/multinomial.hpp"
#include "sinter/cuda/pooling.hpp"
#include "sinter/cuda/quantize.hpp"
#include "sinter/cuda/scan.hpp"
#include "sinter/cuda/sort.hpp"
#endif

#ifdef SINTER_PREBUILT
#include "sinter/prebuilt/stages.hpp"
#endif

#include "sinter/core/headers_end.hpp"
