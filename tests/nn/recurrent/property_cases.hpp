#pragma once

// Random sizes, lengths and layouts against plain loops, and gradients against those loops' finite differences.

#include <cstdint>
#include <random>

#include "modules.hpp"

namespace sinter::test::recurrent {

class Draws {
 public:
  explicit Draws(std::uint64_t seed) : engine_(seed) {}

  Index up_to(Index most) { return static_cast<Index>(engine_() % static_cast<std::uint64_t>(most + 1)); }

  /// From -1 to 1, and exact in every floating type.
  Values numbers(std::size_t count) {
    Values drawn(count);
    for (double& number : drawn) number = static_cast<double>(up_to(128) - 64) / 64;
    return drawn;
  }

  /// Row-major, or with its axes in reverse order in memory.
  template <class T>
  Tensor<T, 3, Device> tensor(const Shape<3>& shape) {
    const Values drawn = numbers(static_cast<std::size_t>(shape[0] * shape[1] * shape[2]));
    const std::vector<T> elements(drawn.begin(), drawn.end());
    if (up_to(2) > 0) return from_vector<T>(elements, shape, device);
    return transpose<0, 2>(from_vector<T>(elements, {shape[2], shape[1], shape[0]}, device));
  }

 private:
  std::mt19937_64 engine_;
};

inline double dot(const Values& a, const Values& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

/// The slope of `loss()` as `point` moves along `direction`.
template <class F>
double central_difference(const F& loss, Values& point, const Values& direction) {
  constexpr double step = 1e-6;
  const Values start = point;
  double difference = 0;
  for (const double sign : {1, -1}) {
    for (std::size_t i = 0; i < point.size(); ++i) point[i] = start[i] + sign * step * direction[i];
    difference += sign * loss();
  }
  point = start;
  return difference / (2 * step);
}

template <class M, class T>
void check_problem(const Problem& problem, Draws& draws, double tolerance) {
  INFO(detail::text({is_lstm<M> ? "LSTM" : "GRU", ": batch ", problem.batch, ", steps ", problem.steps, ", width ",
                     problem.width, ", hidden ", problem.hidden, ", layers ", problem.layers, ", directions ",
                     problem.directions}));
  constexpr std::size_t parts = is_lstm<M> ? 3 : 2;
  const M module(problem.width, problem.hidden, device, {problem.layers, problem.directions == 2});
  const Shape<3> of_state{{problem.layers * problem.directions, problem.batch, problem.hidden}};
  const std::vector plain{draws.tensor<T>({{problem.batch, problem.steps, problem.width}}), draws.tensor<T>(of_state),
                          draws.tensor<T>(of_state)};
  const bool has_lengths = draws.up_to(1) == 1;
  Sizes lengths(static_cast<std::size_t>(problem.batch), problem.steps);
  for (Index& length : lengths) length = has_lengths ? draws.up_to(length) : length;
  const auto run = [&](const auto& data) {
    return has_lengths ? call(module, data[0], data[1], data[2], lengths_of(lengths))
                       : call(module, data[0], data[1], data[2]);
  };

  std::vector<Values> parameters = parameters_of(module);
  Triple data;
  for (std::size_t i = 0; i < parts; ++i) data[i] = values(plain[i]);
  const Triple expected = plain_run(problem, parameters, data, lengths);
  const auto inferred = run(plain);
  for (std::size_t i = 0; i < parts; ++i) check_close(inferred[i], expected[i], tolerance);
  CHECK_EQ(sizes(inferred[0]), Sizes{problem.batch, problem.steps, problem.directions * problem.hidden});

  // Two passes add up, and each leaves some results unused.
  const std::vector tracked{parameter(plain[0]), parameter(plain[1]), parameter(plain[2])};
  Triple factors;
  for (const std::size_t used : {std::size_t{0}, std::size_t{1}}) {
    const auto results = run(tracked);
    Variable loss = track(zeros<T>({1}, device));
    for (std::size_t i = used; i < parts; i += 2) {
      check_close(results[i], expected[i], tolerance);
      const Tensor factor = draws.tensor<T>(results[i].shape());
      factors[i] = values(factor);
      loss = loss + sum(results[i] * factor);
    }
    loss.backward();
  }

  const auto plain_loss = [&] {
    const Triple results = plain_run(problem, parameters, data, lengths);
    return dot(results[0], factors[0]) + dot(results[1], factors[1]) + dot(results[2], factors[2]);
  };
  const auto check_slope = [&](Values& point, const Values& gradient) {
    const Values direction = draws.numbers(point.size());
    const double slope = central_difference(plain_loss, point, direction);
    CHECK_LE(std::abs(dot(gradient, direction) - slope), (1e-7 + tolerance) * (1 + std::sqrt(dot(gradient, gradient))));
  };
  const std::vector<Values> gradients = gradients_of(module);
  for (std::size_t i = 0; i < parameters.size(); ++i) check_slope(parameters[i], gradients[i]);
  for (std::size_t i = 0; i < parts; ++i) check_slope(data[i], values(tracked[i].grad()));
}

template <class T>
void check_both(const Problem& problem, Draws& draws, double tolerance) {
  check_problem<nn::LSTM<T, Device>, T>(problem, draws, tolerance);
  check_problem<nn::GRU<T, Device>, T>(problem, draws, tolerance);
}

TEST_CASE("recurrent layers of random sizes agree with plain loops and with finite differences") {
  manual_seed(1);
  Draws draws(1);
  for (int trial = 0; trial < (on_cuda ? 10 : 60); ++trial) {
    const Problem problem{1 + draws.up_to(on_cuda ? 5 : 14),        1 + draws.up_to(4), 1 + draws.up_to(5),
                          1 + draws.up_to(trial % 3 == 0 ? 40 : 4), 1 + draws.up_to(1), 1 + draws.up_to(1)};
    trial % 2 == 0 ? check_both<double>(problem, draws, 1e-12) : check_both<float>(problem, draws, 2e-5);
  }
}

TEST_CASE("recurrent layers take no sequences, no steps, no inputs and one of each") {
  Draws draws(2);
  for (const Problem& problem : {Problem{0, 3, 2, 2, 2, 2}, Problem{2, 0, 2, 2, 2, 2}, Problem{2, 2, 0, 2},
                                 Problem{1, 1, 1, 1}, Problem{3, 2, 1, 1, 1, 2}})
    check_both<double>(problem, draws, 1e-12);
}

#ifndef __CUDACC__
TEST_CASE("recurrent layers of several slabs and tasks are right, and the same on any number of threads") {
  Draws draws(3);
  check_both<float>({53, 2, 3, 150, 1, 2}, draws, 2e-5);

  const Tensor x = draws.tensor<float>({{13, 5, 8}});
  std::vector<Values> first;
  const int before = detail::host::thread_count();
  for (const int threads : {1, 3}) {
    set_num_threads(threads);
    manual_seed(3);
    const nn::LSTM lstm(8, 40);
    Variable(sum(square(std::get<0>(lstm(track(x)))))).backward();
    if (threads == 1) first = gradients_of(lstm);
    CHECK(gradients_of(lstm) == first);
  }
  set_num_threads(before);
}
#endif

}  // namespace sinter::test::recurrent
