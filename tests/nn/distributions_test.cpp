#include <cmath>
#include <numbers>

#include "autograd/finite_differences.hpp"
#include "sinter/nn.hpp"
#include "support/test.hpp"

namespace sinter::test::distributions {
namespace {

/// The log-probabilities of each row of logits, by plain loops.
Values normalised(Values logits, std::size_t classes) {
  for (std::size_t row = 0; row < logits.size(); row += classes) {
    double total = 0;
    for (std::size_t j = 0; j < classes; ++j) total += std::exp(logits[row + j]);
    for (std::size_t j = 0; j < classes; ++j) logits[row + j] -= std::log(total);
  }
  return logits;
}

// The numbers in the next three cases are torch.distributions', in double.

TEST_CASE("Categorical has PyTorch's values and gradients, with a class ruled out") {
  const Variable logits = parameter(from_vector<double>({0, 1, -inf, 0.5, -1, 2}, {2, 3}, device));
  const nn::Categorical policy(logits);
  const Variable log_prob = policy.log_prob(from_vector<Index>({1, 0}, {2}, device)), entropy = policy.entropy();
  check_close(log_prob, {-0.313261687518223, -1.741311296657157}, 1e-14);
  check_close(entropy, {0.582203108888218, 0.621584604679275}, 1e-14);
  // Above 1, a gradient would overflow against a finite stand-in for the infinity.
  Variable(sum(8 * log_prob + 4 * entropy)).backward();
  check_close(logits.grad() / 8,
              {-0.170635454749254, 0.170635454749254, 0, 0.922848273323198, 0.012119552823893, -0.934967826147091},
              1e-14);
  check_close(policy.log_prob(from_vector<Index>({2, 2}, {2}, device)), {-inf, -0.241311296657157}, 1e-14);
}

TEST_CASE("Normal has PyTorch's values and gradients, under broadcasting") {
  const Variable centres = parameter(from_vector<double>({0.5, -1}, {2, 1}, device));
  const Variable deviations = parameter(from_vector<double>({0.25, 2}, {2}, device));
  const nn::Normal policy(centres, deviations);
  const Variable log_prob = policy.log_prob(from_vector<double>({1, -2}, {2}, device)), entropy = policy.entropy();
  check_close(log_prob, {-1.532644172084782, -2.393335713764618, -31.532644172084783, -1.737085713764618}, 1e-14);
  check_close(entropy, {0.032644172084782, 2.112085713764618, 0.032644172084782, 2.112085713764618}, 1e-14);
  Variable(sum(8 * log_prob + 4 * entropy)).backward();
  check_close(centres.grad() / 8, {7.375, 31.75}, 1e-14);
  check_close(deviations.grad() / 8, {268, 0.40625}, 1e-14);
}

TEST_CASE("the distributions have second derivatives, with a class ruled out") {
  const Variable logits = parameter(from_vector<double>({0, 1, -inf}, {3}, device));
  const Tensor action = scalar<Index>(1, device);
  const auto objective = [&](const auto& x) {
    const nn::Categorical policy(x);
    CHECK(policy.sample().item() < 2);
    return policy.entropy() + policy.log_prob(action);
  };
  Variable(select<0>(grad(objective, logits), 0)).backward();
  const double curvature = -0.105754185568533 - 0.196611933241482;
  check_close(logits.grad(), {curvature, -curvature, 0}, 1e-14);

  // The slope is z^2 / stddev, for z = 3 / stddev.
  const Variable deviation = parameter(scalar<double>(2, device));
  const auto density = [](const auto& x) {
    const nn::Normal policy(0, x);
    return policy.log_prob(3) + policy.entropy();
  };
  const auto [value, slope] = jvp(density, deviation, scalar<double>(1, device));
  check_close(slope, {9.0 / 8}, 1e-14);
  slope.backward();
  check_close(deviation.grad(), {-27.0 / 16}, 1e-14);
}

TEST_CASE("the distributions agree with plain loops and finite differences, on shapes that broadcast") {
  for (Index trial = 0; trial < (on_cuda ? 3 : 12); ++trial) {
    const Index rows = 1 + trial % 3, classes = 1 + (2 + trial) % 5, draws = 1 + (1 + trial) % 4;
    INFO("trial ", trial);
    const Variable logits = weights({rows, classes}, -3, 3);
    const Values plain = normalised(values(logits), static_cast<std::size_t>(classes));
    std::vector<Index> chosen;
    Values expected;
    for (Index draw = 0; draw < draws; ++draw) {
      chosen.push_back((trial + 3 * draw) % classes);
      for (Index row = 0; row < rows; ++row)
        expected.push_back(plain[static_cast<std::size_t>(row * classes + chosen.back())]);
    }
    const Tensor actions = from_vector<Index>(chosen, {draws, 1}, device);
    check_close(nn::Categorical(logits.value()).log_prob(actions), expected, 1e-13);
    check_gradients(inputs(logits), [&] { return nn::Categorical(logits).log_prob(actions); });
    check_gradients(inputs(logits), [&] { return nn::Categorical(logits).entropy(); });

    const Variable centres = weights({rows, 1});
    const Variable deviations = weights({classes}, 0.5, 2), points = weights({classes});
    check_gradients(inputs(centres, deviations, points),
                    [&] { return nn::Normal(centres, deviations).log_prob(points); });
  }
}

TEST_CASE("Categorical rounds only its results to 16 bits, and takes one row") {
  const Variable logits = parameter(from_vector<bfloat16>({0, 1, -inf}, {3}, device));
  const nn::Categorical policy(logits);
  const Variable<bfloat16, 0, Device> entropy = policy.entropy();
  check_equal(entropy, {static_cast<double>(bfloat16(0.582203108888218))});
  entropy.backward();
  check_close(logits.grad(), {0.196611933241482, -0.196611933241482, 0}, 1e-3);
  const Tensor<Index, 0, Device> action = policy.sample();
  CHECK(action.item() < 2);
  check_close(policy.log_prob(from_vector<std::int8_t>({1, 0}, {2}, device)), {-0.313262, -1.313262}, 3e-3);
}

TEST_CASE("a number stands for a parameter of Normal") {
  const Tensor centres = from_vector<float16>({0, 1}, {2}, device);
  const double log_density = -std::log(2 * std::sqrt(2 * std::numbers::pi));
  check_close(nn::Normal(centres, 2).log_prob(1), {log_density - 0.125, log_density}, 1e-3);
  const Variable<float16, 1, Device> entropy = nn::Normal(track(centres), 2).entropy();
  check_close(entropy, {0.5 - log_density, 0.5 - log_density}, 1e-3);
  check_close(nn::Normal(1, centres + 1).log_prob(1), {log_density + std::log(2), log_density}, 1e-3);
}

TEST_CASE("samples have their distribution, follow the seed, and are new at each replay") {
  constexpr Index count = 4000;
  const Tensor logits = from_vector<double>({0, -inf, std::log(3)}, {3}, device);
  const Tensor centres = from_vector<double>({-5, 5}, {2}, device);
  const Tensor actions = zeros<Index>({count}, device);
  const Tensor points = zeros<double>({count, 2}, device);
  const auto body = [&] {
    actions.assign(nn::Categorical(broadcast_to(logits, {count, 3})).sample());
    points.assign(nn::Normal(track(centres), full<double>({count, 1}, 0.5, device)).sample());
  };
  const auto step = capture(device, body);
  const auto next = [&] { return step(), std::pair{values(actions), values(points)}; };
  manual_seed(1);
  const auto first = next();
  double counts[3] = {}, total = 0, squares = 0;
  for (const double action : first.first) ++counts[static_cast<std::size_t>(action)];
  for (std::size_t i = 0; i < first.second.size(); ++i) {
    const double offset = first.second[i] - (i % 2 == 0 ? -5 : 5);
    total += offset;
    squares += offset * offset;
  }
  // Each bound is about four standard errors.
  CHECK(counts[1] == 0);
  CHECK(std::abs(counts[2] / count - 0.75) < 0.03);
  CHECK(std::abs(total / (2 * count)) < 0.023);
  CHECK(std::abs(squares / (2 * count) - 0.25) < 0.016);

  const auto second = next();
  CHECK(second.first != first.first);
  CHECK(second.second != first.second);
  manual_seed(1);
  CHECK((next() == first));
}

TEST_CASE("the distributions take an empty batch, and refuse what is not theirs") {
  const nn::Categorical none(zeros<double>({0, 3}, device));
  CHECK(sizes(none.sample()) == Sizes{0});
  CHECK(values(none.entropy()).empty());

  const nn::Categorical policy(zeros<double>({2, 3}, device));
  for (const Index outside : {-1, 3}) {
    check_throws<IndexError>([&] { values(policy.log_prob(full<Index>({2, 1}, outside, device))); },
                             {std::to_string(outside)});
  }
  check_throws<ShapeError>([&] { policy.log_prob(zeros<Index>({1, 3}, device)); }, {"Categorical::log_prob", "[2]"});
  check_throws<ValueError>([] { values(nn::Categorical(full<double>({2, 3}, -inf, device)).sample()); },
                           {"multinomial"});
  const Tensor centres = zeros<double>({2}, device);
  check_throws<ShapeError>([&] { nn::Normal(centres, ones<double>({3}, device)).entropy(); }, {"Normal", "[2]", "[3]"});
  check_throws<ValueError>([&] { nn::Normal(centres, 0).entropy(); }, {"Normal: stddev", "not 0"});
}

}  // namespace
}  // namespace sinter::test::distributions
