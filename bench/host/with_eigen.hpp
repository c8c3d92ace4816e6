#pragma once

// The cases in Eigen, written as an expert would: row-major, noalias, no allocation in a step, a row at a time where
// that keeps it in cache, and large work shared between threads by hand.

#include <Eigen/Dense>
#include <memory>

#include "cases.hpp"

namespace bench {

using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Row = Eigen::RowVectorXf;

inline Matrix matrix(int seed, Index rows, Index columns, float scale = 1) {
  return Eigen::Map<const Matrix>(values(seed, rows * columns, scale).data(), rows, columns);
}

template <class X>
std::vector<float> elements(const X& x) {
  return {x.data(), x.data() + x.size()};
}

/// Times `step(*state)`, which leaves its result in `state->out`.
template <class State, class Step>
Run running(const std::shared_ptr<State>& state, Step step) {
  return {timing([=] { step(*state); }), [=] { return step(*state), elements(state->out); }};
}

/// Calls `work(first, count, part)` for a share of the rows on each thread, or once if there is little to share.
template <class Work>
void in_parts(int threads, Index rows, Index work_per_row, const Work& work) {
  if (threads == 1 || rows < threads || rows * work_per_row < 32768) return work(Index{0}, rows, 0);
#pragma omp parallel for num_threads(threads)
  for (int part = 0; part < threads; ++part) {
    const Index first = rows * part / threads;
    work(first, rows * (part + 1) / threads - first, part);
  }
}

template <class In, class Out>
void softmax_row(const In& in, Out out) {
  out.array() = (in.array() - in.maxCoeff()).exp();
  out *= 1 / out.sum();
}

Run eigen_matrix_case(const Case& task, int threads);
/// A second way for some cases, with sizes that are known when compiling.
Run eigen_fixed_size_case(const Case& task, int threads);
Run eigen_small_case(const Case& task, int threads);
Run eigen_double_case(const Case& task, int threads);

}  // namespace bench
