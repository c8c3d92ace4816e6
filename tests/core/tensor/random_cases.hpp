#pragma once

// Random numbers: their distributions, and when and where they are drawn.

#include <algorithm>
#include <cmath>

#include "core/tensor/small_tensors.hpp"

namespace sinter::test {
namespace {

double average(const Values& x, double (*f)(double)) {
  double total = 0;
  for (const double value : x) total += f(value);
  return total / static_cast<double>(x.size());
}

TEST_CASE("random numbers have their distributions") {
  // Each bound is five standard errors.
  constexpr Index n = 40000;
  manual_seed(1);
  for (const Values& x : {values(rand<float>({n}, device)), values(rand<bfloat16>({n}, device))}) {
    CHECK_EQ(average(x, [](double a) { return a >= 0 && a < 1 ? 1.0 : 0.0; }), 1);
    CHECK_LT(std::abs(average(x, [](double a) { return a; }) - 0.5), 0.0073 + 0x1p-9);
    CHECK_LT(std::abs(average(x, [](double a) { return a < 0.25 ? 1.0 : 0.0; }) - 0.25), 0.011);
  }
  for (const Values& x : {values(randn<float>({n}, device)), values(randn<double>({n}, device))}) {
    CHECK_LT(std::abs(average(x, [](double a) { return a; })), 0.025);
    CHECK_LT(std::abs(average(x, [](double a) { return a * a; }) - 1), 0.036);
    CHECK_LT(std::abs(average(x, [](double a) { return std::abs(a) > 2 ? 1.0 : 0.0; }) - 0.0455), 0.0053);
  }
}

struct Draws {
  Values uniform;
  Values normal;
  Values dropped;
};

template <class On>
Draws draws(On on, Index size) {
  manual_seed(7);
  const Tensor uniform = rand<float>({size}, on);
  return {values(uniform), values(randn<float>({size}, on)), values(dropout(uniform, 0.5))};
}

TEST_CASE("one seed gives the same bits on every device and any number of threads") {
  for (const Index size : {1, 5, 70001}) {
    set_num_threads(1);
    const Draws alone = draws(Host{}, size);
    set_num_threads(3);
    const Draws here = draws(device, size);
    CHECK(here.uniform == alone.uniform);
    CHECK(here.dropped == alone.dropped);
    // Normal numbers are computed from those bits with a logarithm, which each device rounds in its own way.
    CHECK_EQ(difference(here.normal, alone.normal, on_cuda ? 0x1p-21 : 0), "");
    manual_seed(8);
    CHECK(values(rand<float>({size}, device)) != alone.uniform);
  }
}

TEST_CASE("a random expression draws once, when it is built") {
  const Vector x = ones<float>({1000}, device);
  const auto dropped = dropout(x, 0.75);
  const Values first = values(dropped);
  CHECK(values(dropped) == first);
  CHECK(values(dropout(x, 0.75)) != first);
  check_equal(dropped - dropped, Values(1000, 0));
  const auto kept = std::count(first.begin(), first.end(), 4);
  CHECK_EQ(kept + std::count(first.begin(), first.end(), 0), 1000);
  CHECK_LT(std::abs(kept - 250), 69);
  check_equal(dropout(x, 0), Values(1000, 1));
  check_equal(dropout(x, 1), Values(1000, 0));

  // Whatever reads it, and in whatever order.
  check_equal(slice<0>(dropped, 3, 1000), Values(first.begin() + 3, first.end()));
  check_equal(slice<0>(dropped, 1, 10, 4), {first[1], first[5], first[9]});
  check_equal(sum(dropped), {4.0 * static_cast<double>(kept)});

  const auto r = rand<float>({1000}, device);
  check_equal(r - r, Values(1000, 0));
  CHECK(values(r) != values(rand<float>({1000}, device)));
}

}  // namespace
}  // namespace sinter::test
