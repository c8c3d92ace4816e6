#pragma once

// Work for several threads at once: each reads the same weights, and writes its own row of one result.

#include <algorithm>
#include <mutex>
#include <sinter/sinter.hpp>
#include <thread>
#include <vector>

#include "support/test.hpp"

namespace sinter::test {

template <class D>
struct SharedWeights {
  SharedWeights(D where, Index its_size) : size(its_size), matrix(randn<float>({size, size}, where)) {}

  /// The column sums of relu(x @ matrix), where every element of the square x is `value`.
  Values expected_sums(double value) const {
    Values sums(size);
    for (Index i = 0; i < size * size; ++i) sums[i % size] += value * elements[i];
    for (double& total : sums) total = std::max(total, 0.0) * static_cast<double>(size);
    return sums;
  }

  Index size;
  Tensor<float, 2, D> matrix;
  Values elements = values(matrix);
};

/// `around(work)` runs on each thread, and calls `work` once.
template <class D, class Around>
void check_on_eight_threads(const SharedWeights<D>& weights, Around around) {
  constexpr int thread_count = 8;
  constexpr int rounds = 4;
  const D where = weights.matrix.device();
  const Tensor results = zeros<float>({thread_count, weights.size}, where);
  std::mutex writing;
  const auto input_of = [&](int thread) { return static_cast<float>(thread + 1) / static_cast<float>(weights.size); };
  const auto work = [&](int thread) {
    Tensor total = zeros<float>({weights.size}, where);
    for (int round = 0; round < rounds; ++round) {
      const Tensor x = full<float>({weights.size, weights.size}, input_of(thread)).to(where);
      const Tensor hidden = relu(matmul(x, weights.matrix));
      total += sum<0>(hidden);
    }
    total *= 1.0F / rounds;
    check_close(total, weights.expected_sums(input_of(thread)), 1e-3);
    const std::lock_guard lock(writing);
    select<0>(results, thread).assign(total);
  };
  std::vector<std::thread> threads;
  for (int thread = 0; thread < thread_count; ++thread) {
    threads.emplace_back([&, thread] { around([&] { work(thread); }); });
  }
  for (std::thread& thread : threads) thread.join();
  for (int thread = 0; thread < thread_count; ++thread) {
    check_close(select<0>(results, thread), weights.expected_sums(input_of(thread)), 1e-3);
  }
}

}  // namespace sinter::test
