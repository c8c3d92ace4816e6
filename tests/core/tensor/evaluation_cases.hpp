#pragma once

// Evaluating expressions: several results, comparisons, the user's functors, and repeatable sums.

#include <tuple>

#include "core/tensor/small_tensors.hpp"

namespace sinter::test {
namespace {

TEST_CASE("several results") {
  const Matrix a = counting(1, 3);
  const Matrix b = a + 1;
  const auto [next, twice] = eval(b + 1, b * 2);
  check_equal(next, {2, 3, 4});
  check_equal(twice, {2, 4, 6});
  assign(std::tie(a, b), b + 1, a * 2);
  check_equal(a, {2, 3, 4});
  check_equal(b, {0, 2, 4});

  // Shapes that differ take a kernel each, and still read before they write.
  const Matrix c = counting(2, 3);
  const auto [wide, narrow] = eval(c + 1, b * 2);
  check_equal(wide, {1, 2, 3, 4, 5, 6});
  check_equal(narrow, {0, 4, 8});
  assign(std::tie(a, c), b + 1, a * 2);
  check_equal(a, {1, 3, 5});
  check_equal(c, {4, 6, 8, 4, 6, 8});
}

TEST_CASE("allclose") {
  const auto close = [](double a, double b, auto... tolerances) {
    return allclose(full<float>({1, 1}, a, device), full<float>({2, 1}, b, device), tolerances...);
  };
  CHECK(close(1, 1.000001));
  CHECK_FALSE(close(1, 1.0001));
  CHECK(close(1, 2, 0.5, 0));
  CHECK_FALSE(close(2, 1, 0.5, 0));
  CHECK(close(0, 0.25, 0, 0.25));
  CHECK(close(inf, inf));
  CHECK_FALSE(close(1, inf));
  CHECK_FALSE(close(not_a_number, not_a_number));
}

struct Line {
  float slope;
  SINTER_FN float operator()(float x, float y) const { return slope * x + y; }
};
struct IsAbove {
  float level;
  SINTER_FN bool operator()(float x) const { return x > level; }
};

TEST_CASE("the user's functors") {
  const Vector x = arange<float>(3, device);
  check_equal(elementwise(Line{2}, x, 1), {1, 3, 5});
  // Two functors of one type whose state differs are not equal.
  check_equal(sum(elementwise(IsAbove{-1}, x)) - sum(elementwise(IsAbove{1}, x)), {2});
  const float shift = 10;
  check_equal(elementwise([=](float a) { return a + shift; }, x.to(Host{})), {10, 11, 12});
}

TEST_CASE("a sum has the same bits on any number of threads") {
  const Tensor x = randn<float>({300, 1000});
  const auto sums = [&](int threads) {
    set_num_threads(threads);
    return std::tuple{values(sum(x)), values(sum<0>(x)), values(sum<1>(x))};
  };
  CHECK(sums(1) == sums(3));
}

}  // namespace
}  // namespace sinter::test
