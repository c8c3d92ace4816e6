#pragma once

#include "sinter/cuda/indexing.hpp"
#include "sinter/cuda/runtime.hpp"
#include "sinter/stages/quantize.hpp"

namespace sinter::detail {
namespace cuda {

template <class Scale>
__global__ void __launch_bounds__(block_threads)
    check_scales_kernel(const Scale* scales, Index count, Divisor groups_in_row, IndexFault* fault) {
  Index place = Index{blockIdx.x} * block_threads + threadIdx.x;
  if (place >= count || math::isfinite(scales[place])) return;
  groups_in_row.split(place);
  report_bad_index(fault, place, weight_not_finite, BadElement::weights);
}

}  // namespace cuda

/// The next wait throws.
template <>
struct ScaleCheck<Cuda> {
  template <class Scale>
  static void run(const Tensor<Scale, 2, Cuda>& scales) {
    const Index count = scales.numel();
    if (count == 0) return;
    const unsigned blocks = cuda::checked_blocks(divide_up(count, cuda::block_threads));
    Runtime<Cuda>::touch(scales.device(), *scales.storage(), Access::read);
    cuda::Launch launch(scales.device(), Label{"check of quantised weights"});
    cuda::check_scales_kernel<cuda::Bare<Scale>><<<blocks, cuda::block_threads, 0, launch.stream()>>>(
        scales.data(), count, cuda::Divisor(scales.shape().values[1]), launch.index_fault());
    launch.check();
  }
};

}  // namespace sinter::detail
