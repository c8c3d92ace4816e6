#pragma once

// A small network, and a kernel of the user's own, for the tests to capture.

#include <cuda_runtime.h>

#include "cuda/graph/failing_allocator.hpp"
#include "cuda/staging.hpp"

namespace sinter::test {
namespace {

using Vector = Tensor<float, 1, Cuda>;

Vector pair(float first, float second) { return from_vector<float>({first, second}, {2}, device); }

__global__ void add_one(float* values) { values[threadIdx.x] += 1; }

struct Network {
  explicit Network(int seed = 1) {
    manual_seed(seed);
    x = randn<float>({8, 24}, device);
    y = randn<float>({8, 4}, device);
    w1 = randn<float>({24, 16}, device);
    w2 = randn<float>({16, 4}, device);
  }

  void step() const {
    Tensor h = relu(matmul(x, w1));
    Tensor d = matmul(h, w2) - y;
    loss.assign(sum(square(d)));
    Tensor dh = where(h > 0, 2 * matmul(d, w2.t()), 0);
    w2 -= 2e-4F * matmul(h.t(), d);
    w1 -= 1e-4F * matmul(x.t(), dh);
  }

  void check_matches(const Network& other) const {
    check_close(loss, values(other.loss));
    check_close(w1, values(other.w1));
    check_close(w2, values(other.w2));
  }

  Tensor<float, 2, Cuda> x, y, w1, w2;
  Vector loss = zeros<float>({1}, device);
};

}  // namespace
}  // namespace sinter::test
