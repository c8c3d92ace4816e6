#include "sinter/nn.hpp"
#include "support/test.hpp"

namespace sinter::test {
namespace {

/// Two layers of one weight, each the identity.
auto two_identities() {
  nn::Sequential model(nn::Linear<double, Device>(1, 1, device), nn::Linear<double, Device>(1, 1, device));
  for (const auto& layer : {model.get<0>(), model.get<1>()}) {
    layer.weight.value().assign(1);
    layer.bias.value().assign(0);
  }
  return model;
}

void pass_one_through(const auto& model) { Variable(sum(model(track(ones<double>({1, 1}, device))))).backward(); }

TEST_CASE("a frozen layer has no gradient to pile up or to clip") {
  const auto model = two_identities();
  pass_one_through(model);
  nn::freeze(model.get<0>());
  const optim::SGD optimizer(model.get<1>());
  for (int step = 0; step < 3; ++step) {
    optimizer.zero_grad();
    pass_one_through(model);
    CHECK(is_close(optim::clip_grad_norm(model, 5).item(), std::sqrt(2.0), 1e-12));
  }
  check_equal(model.get<0>().weight.grad(), {0});
}

TEST_CASE("an optimizer passes over frozen parameters, until they are unfrozen") {
  const auto model = two_identities();
  const optim::SGD optimizer(model, {.lr = 0.25, .weight_decay = 1});
  nn::freeze(model.get<1>());
  nn::freeze(model.get<0>().bias);
  pass_one_through(model);
  optimizer.step();
  check_equal(model.get<0>().weight.value(), {0.5});
  check_equal(model.get<0>().bias.value(), {0});
  check_equal(model.get<1>().weight.value(), {1});

  nn::unfreeze(model);
  pass_one_through(model);
  optimizer.step();
  check_equal(model.get<1>().weight.value(), {0.625});

  nn::freeze(std::vector{model.get<0>(), model.get<1>()});
  check_throws<ValueError>([&] { pass_one_through(model); }, {"unfreeze"});
}

TEST_CASE("a gradient passes a frozen BatchNorm1d") {
  nn::BatchNorm1d<double, Device> norm(1, device, {.eps = 3});
  norm.eval();
  nn::freeze(norm);
  const Variable x = parameter(ones<double>({2, 1}, device));
  Variable(sum(norm(x))).backward();
  check_close(x.grad(), {0.5, 0.5});
  check_equal(norm(track(x.value())), {0.5, 0.5});
}

TEST_CASE("BatchNorm1d trains on an empty batch, and keeps its statistics") {
  const nn::BatchNorm1d<double, Device> norm(2, device);
  const Variable y = norm(parameter(zeros<double>({0, 2}, device)));
  CHECK(sizes(y) == Sizes{0, 2});
  Variable(sum(y)).backward();
  check_equal(norm.weight.grad(), {0, 0});
  check_equal(norm.running_mean, {0, 0});
  check_equal(norm.running_var, {1, 1});
}

}  // namespace
}  // namespace sinter::test
