#pragma once

// The losses, against their formulas and finite differences.

#include <cmath>
#include <vector>

#include "autograd/finite_differences.hpp"
#include "nn/small_inputs.hpp"

namespace sinter::test {
namespace {

TEST_CASE("the elementwise losses") {
  const Variable p = weights({4, 1}, 0.1, 0.9);
  const Variable y = weights({4, 1}, 0, 1);
  const auto all = [&](const auto& a, const auto& b) {
    return mse_loss(a, b, unreduced) + 2 * l1_loss(a, b, unreduced) + 3 * binary_cross_entropy(a, b, unreduced) +
           5 * binary_cross_entropy_with_logits(a, b, unreduced);
  };
  Values expected;
  for (int i = 0; i < 4; ++i) {
    const double a = values(p)[i];
    const double b = values(y)[i];
    const auto entropy = [b](double q) { return -b * std::log(q) - (1 - b) * std::log(1 - q); };
    expected.push_back((a - b) * (a - b) + 2 * std::abs(a - b) + 3 * entropy(a) + 5 * entropy(1 / (1 + std::exp(-a))));
  }
  check_close(all(p.value(), y.value()), expected, 1e-12);
  check_gradients(inputs(p, y), [&] { return all(p, y); });
  static_assert(stage_count<decltype(mse_loss(p, y))> == 1);
  check_throws<ShapeError>([&] { mse_loss(p, sample({4})); }, {"mse_loss", "[4, 1]", "[4]", "squeeze"});
  check_equal(binary_cross_entropy_with_logits(column({-1000, 1000}), column({1, 1}), unreduced), {1000, 0});
}

TEST_CASE("binary cross entropy stays finite at probabilities 0 and 1") {
  const Variable p = parameter(column({0, 1, 0, 1}));
  const Doubles y = column({0, 1, 1, 0});
  check_equal(binary_cross_entropy(p, y, unreduced), {0, 0, 100, 100});
  const Variable loss = binary_cross_entropy(p, y);
  check_equal(loss, {50});
  loss.backward();
  check_close(p.grad(), {0, 0, -0.25e12, 0.25e12});
}

TEST_CASE("cross entropy") {
  const Variable logits = weights({2, 2, 3}, -3, 3);
  const std::vector<Index> classes{2, 0, 1, 2};
  const Tensor targets = reshape(labels(classes), {2, 2});
  const Values z = values(logits);
  Values each;
  for (int i = 0; i < 4; ++i)
    each.push_back(std::log(std::exp(z[3 * i]) + std::exp(z[3 * i + 1]) + std::exp(z[3 * i + 2])) -
                   z[3 * i + classes[i]]);
  check_close(cross_entropy(logits.value(), targets, unreduced), each, 1e-12);
  check_close(cross_entropy(logits, targets), {(each[0] + each[1] + each[2] + each[3]) / 4}, 1e-12);
  check_close(cross_entropy(logits, track(targets), {.ignore_index = 2}), {(each[1] + each[2]) / 2}, 1e-12);
  check_gradients(inputs(logits), [&] { return cross_entropy(logits, targets, {.ignore_index = 0}); });
  check_gradients(inputs(logits), [&] { return cross_entropy(logits, targets, {.ignore_index = 1}, unreduced); });

  const Doubles certain = column({1000, 0, -inf}).t();
  const auto loss_for = [&](Index label) { return cross_entropy(certain, labels({label})).item(); };
  check_throws<IndexError>([&] { loss_for(3); }, {"index 3", "size 3"});
  check_throws<IndexError>([&] { loss_for(-1); }, {"index -1", "size 3"});
  check_throws<ShapeError>([&] { cross_entropy(certain, labels({0, 1})); }, {"logits [1, 3]", "labels [2]"});
  CHECK_EQ(loss_for(1), 1000);
  CHECK(std::isnan(loss_for(-100)));
}

}  // namespace
}  // namespace sinter::test
