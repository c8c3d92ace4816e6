#pragma once

// Vectors on the GPU, and a kernel of the user's own that changes them.

#include <cuda_runtime.h>

#include "cuda/staging.hpp"
#include "sinter/sinter.hpp"

namespace sinter::test {
namespace {

using Vector = Tensor<float, 1, Cuda>;
constexpr Index length = 1 << 12;

Vector filled(float value, Cuda gpu = device) { return full<float>({length}, value, gpu); }
Values all(double value) { return Values(length, value); }
cudaStream_t handle() { return current_stream(device); }

__global__ void add_to(float* values, float amount) { values[blockIdx.x * blockDim.x + threadIdx.x] += amount; }
void own_add(const Vector& x, float amount, cudaStream_t stream) {
  add_to<<<length / 256, 256, 0, stream>>>(x.data(), amount);
}

}  // namespace
}  // namespace sinter::test
