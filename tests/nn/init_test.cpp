#include <algorithm>
#include <cmath>

#include "sinter/nn.hpp"
#include "support/test.hpp"

namespace sinter::test::initialisers {
namespace {

/// Gram-Schmidt of the rows of a row-major matrix, twice for each row. It is the Q of a QR whose R has a positive
/// diagonal, which is what PyTorch takes.
Values gram_schmidt(Values matrix, std::size_t columns) {
  for (std::size_t row = 0; row < matrix.size(); row += columns) {
    const auto dot_with = [&](std::size_t other) {
      double dot = 0;
      for (std::size_t j = 0; j < columns; ++j) dot += matrix[row + j] * matrix[other + j];
      return dot;
    };
    for (int pass = 0; pass < 2; ++pass) {
      for (std::size_t earlier = 0; earlier < row; earlier += columns) {
        const double overlap = dot_with(earlier);
        for (std::size_t j = 0; j < columns; ++j) matrix[row + j] -= overlap * matrix[earlier + j];
      }
    }
    const double length = std::sqrt(dot_with(row));
    for (std::size_t j = 0; j < columns; ++j) matrix[row + j] /= length;
  }
  return matrix;
}

/// The largest difference of the rows' dot products from those of orthogonal rows of this length.
double orthogonality_error(const Values& matrix, std::size_t columns, double length) {
  double worst = 0;
  for (std::size_t a = 0; a < matrix.size(); a += columns) {
    for (std::size_t b = 0; b <= a; b += columns) {
      double error = a == b ? -length * length : 0;
      for (std::size_t j = 0; j < columns; ++j) error += matrix[a + j] * matrix[b + j];
      if (!(std::abs(error) <= worst)) worst = std::isnan(error) ? inf : std::abs(error);
    }
  }
  return worst;
}

/// `fill()` must give offset + scale * draws(), for the same seed.
template <class Fill, class Draws>
void check_scaled(Fill fill, Draws draws, double offset, double scale, double tolerance = 1e-12,
                  int line = __builtin_LINE()) {
  manual_seed(5);
  Values expected = values(draws());
  for (double& x : expected) x = offset + scale * x;
  manual_seed(5);
  check_close(fill(), expected, tolerance, __FILE__, line);
}

TEST_CASE("init::orthogonal is the QR of normal numbers, for wide, square and tall weights") {
  constexpr Index large = on_cuda ? 19 : 200;
  const Index shapes[][2] = {{1, 1}, {1, 5}, {5, 1}, {2, 2}, {3, 7}, {7, 3}, {large, large}};
  for (const auto& shape : shapes) {
    const Index rows = shape[0], columns = shape[1];
    INFO(rows, " x ", columns);
    const Index fewer = std::min(rows, columns), more = std::max(rows, columns);
    manual_seed(static_cast<std::uint64_t>(rows));
    const Values expected = gram_schmidt(values(randn<double>({fewer, more}, device)), static_cast<std::size_t>(more));
    manual_seed(static_cast<std::uint64_t>(rows));
    const Tensor weight = nn::init::orthogonal(empty<double>({rows, columns}, device));
    const Values vectors = values(rows > columns ? weight.t() : weight);
    CHECK_EQ(difference(vectors, expected, 1e-10), "");
    CHECK(orthogonality_error(vectors, static_cast<std::size_t>(more), 1) < 1e-14);
  }
}

TEST_CASE("init::orthogonal takes a gain, any rank and strides, and 16 bits") {
  const nn::Conv2d<float, Device> layer(2, 3, 2, device);
  nn::init::orthogonal(layer.weight, std::sqrt(2));
  CHECK(orthogonality_error(values(layer.weight.value()), 8, std::sqrt(2)) < 1e-6);

  const Tensor wide = zeros<bfloat16>({4, 6}, device);
  nn::init::orthogonal(slice<1>(wide, 0, 6, 2).t(), {.gain = 2});
  CHECK(orthogonality_error(values(slice<1>(wide, 0, 6, 2).t()), 4, 2) < 0.04);
  check_equal(slice<1>(wide, 1, 6, 2), Values(12, 0));
}

TEST_CASE("the uniform initialisers have PyTorch's fans and gains") {
  // fan_in is 3 * 2 and fan_out is 4 * 2.
  const Variable weight = parameter(zeros<double>({4, 3, 2}, device));
  const auto check_bound = [&](auto fill, double bound) {
    INFO("the bound is ", bound);
    check_scaled(fill, [] { return rand<double>({4, 3, 2}, device); }, -bound, 2 * bound);
    CHECK(values(weight) != Values(24, 0));
    weight.value().assign(0);
  };
  using nn::init::kaiming_uniform;
  check_bound([&] { return nn::init::xavier_uniform(weight); }, std::sqrt(6.0 / 14));
  check_bound([&] { return nn::init::xavier_uniform(weight, 2); }, 2 * std::sqrt(6.0 / 14));
  check_bound([&] { return kaiming_uniform(weight); }, 1);
  check_bound([&] { return kaiming_uniform(weight, std::sqrt(5)); }, 1 / std::sqrt(6));
  check_bound([&] { return kaiming_uniform(weight, {.mode = "fan_out"}); }, std::sqrt(6.0 / 8));
  check_bound([&] { return kaiming_uniform(weight, {.a = 3, .nonlinearity = "relu"}); }, 1);
  check_bound([&] { return kaiming_uniform(weight, {.nonlinearity = "tanh"}); }, 5 / 3.0 * std::sqrt(0.5));
  check_bound([&] { return kaiming_uniform(weight, {.nonlinearity = "selu"}); }, 0.75 * std::sqrt(0.5));
  check_bound([&] { return kaiming_uniform(weight, {.nonlinearity = "conv2d"}); }, std::sqrt(0.5));
}

TEST_CASE("init::normal scales and shifts, at any rank and in 16 bits") {
  const Tensor bias = empty<double>({9}, device);
  const auto draws = [] { return randn<double>({9}, device); };
  check_scaled([&] { return nn::init::normal(bias); }, draws, 0, 1);
  check_scaled([&] { return nn::init::normal(bias, {.std = 0.02}); }, draws, 0, 0.02);
  check_scaled([&] { return nn::init::normal(bias, 3, 0.5); }, draws, 3, 0.5);
  check_scaled([&] { return nn::init::normal(empty<float16>({}, device), 1, 2); },
               [] { return randn<float>({}, device); }, 1, 2, 1e-3);
}

TEST_CASE("an initialiser leaves an empty weight alone, and refuses bad options before it writes") {
  for (const Tensor<double, 2, Device>& none : {zeros<double>({0, 3}, device), zeros<double>({3, 0}, device)}) {
    CHECK(sizes(nn::init::orthogonal(none)) == sizes(none));
    CHECK(sizes(nn::init::kaiming_uniform(none)) == sizes(none));
  }
  const Tensor weight = ones<double>({1, 2}, device);
  check_throws<ValueError>([&] { nn::init::orthogonal(weight, inf); }, {"orthogonal: gain", "inf"});
  check_throws<ValueError>([&] { nn::init::xavier_uniform(weight, -1); }, {"xavier_uniform: gain", "-1"});
  check_throws<ValueError>([&] { nn::init::kaiming_uniform(weight, {.mode = "in"}); }, {"fan_in or fan_out", "'in'"});
  check_throws<ValueError>([&] { nn::init::kaiming_uniform(weight, {.nonlinearity = "gelu"}); }, {"'gelu'"});
  check_throws<ValueError>([&] { nn::init::normal(weight, 0, -2); }, {"normal: std", "-2"});
  check_throws<ValueError>([&] { nn::init::normal(weight, not_a_number); }, {"normal: mean"});
  check_equal(weight, {1, 1});
}

TEST_CASE("each replay of a captured initialiser draws anew") {
  const Tensor weight = zeros<double>({3, 4}, device);
  const auto replay = capture(device, [&] { nn::init::orthogonal(weight); });
  replay();
  const Values first = values(weight);
  replay();
  CHECK(values(weight) != first);
  CHECK(orthogonality_error(values(weight), 4, 1) < 1e-14);
}

}  // namespace
}  // namespace sinter::test::initialisers
