#include <cmath>
#include <vector>

#include "sinter/nn.hpp"
#include "support/test.hpp"

using namespace sinter;
using namespace sinter::test;

namespace {

/// Values that every element type holds exactly.
Values pattern(Index count, int salt) {
  Values out(static_cast<std::size_t>(count));
  for (Index i = 0; i < count; ++i) out[i] = static_cast<double>((i * 37 + salt * 11) % 61 - 30) / 16;
  return out;
}

template <class T>
Tensor<T, 1, Device> tensor_of(const Values& given) {
  return from_vector<T>(std::vector<T>(given.begin(), given.end()), {given.size()}, device);
}

/// As a backward pass would, but with no derivative to compile.
template <class X>
void set_gradient(const X& x, const Values& gradient) {
  const auto trainable = detail::trainable_of(x);
  trainable->mark_gradient();
  trainable->flat_gradient().assign(tensor_of<typename X::value_type>(gradient));
}

/// One parameter under the textbook formulas.
struct PlainOptimizer {
  Values value;
  Values first = Values(value.size());
  Values second = Values(value.size());
  int steps = 0;

  void sgd(const Values& gradient, const detail::SgdOptions& o) {
    for (std::size_t i = 0; i < value.size(); ++i) {
      const double g = gradient[i] + o.weight_decay * value[i];
      first[i] = o.momentum * first[i] + g;
      value[i] -= o.lr * (o.nesterov ? g + o.momentum * first[i] : first[i]);
    }
  }

  void adam(const Values& gradient, const detail::AdamOptions<false>& o, double shrink = 0) {
    ++steps;
    for (std::size_t i = 0; i < value.size(); ++i) {
      const double g = gradient[i] + o.weight_decay * value[i];
      first[i] = o.beta1 * first[i] + (1 - o.beta1) * g;
      second[i] = o.beta2 * second[i] + (1 - o.beta2) * g * g;
      const double mean = first[i] / (1 - std::pow(o.beta1, steps));
      const double square = second[i] / (1 - std::pow(o.beta2, steps));
      value[i] -= o.lr * (shrink * value[i] + mean / (std::sqrt(square) + o.eps));
    }
  }
};

/// Trains parameters of these sizes, none of which starts at a multiple of 16 bytes unless `offset` is 0.
template <class T, class Make, class Step>
void compare(const Sizes& counts, Index offset, int steps, double tolerance, Make make, Step reference_step) {
  std::vector<Variable<T, 1, Device>> parameters;
  std::vector<Tensor<T, 1, Device>> padded;
  std::vector<PlainOptimizer> references;
  for (const Index count : counts) {
    const Values all = pattern(offset + count + 1, static_cast<int>(parameters.size()));
    padded.push_back(tensor_of<T>(all));
    parameters.push_back(parameter(slice<0>(padded.back(), offset, offset + count)));
    references.push_back({Values(all.begin() + offset, all.end() - 1)});
  }
  const auto optimizer = make(parameters);
  for (int step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    for (std::size_t i = 0; i < counts.size(); ++i) {
      const Values gradient = pattern(counts[i], step * 5 + static_cast<int>(i) + 1);
      set_gradient(parameters[i], gradient);
      reference_step(references[i], gradient);
    }
    optimizer.step();
  }
  for (std::size_t i = 0; i < counts.size(); ++i) {
    Values expected = pattern(offset + counts[i] + 1, static_cast<int>(i));
    std::copy(references[i].value.begin(), references[i].value.end(), expected.begin() + offset);
    check_close(padded[i], expected, tolerance);
  }
}

const Sizes awkward_sizes{1, 0, 7, 16, 1031};

template <class T>
void compare_adam(const Sizes& counts, Index offset, int steps, double tolerance) {
  compare<T>(
      counts, offset, steps, tolerance, [](const auto& list) { return optim::Adam(list, {.lr = 0.125}); },
      [](PlainOptimizer& r, const Values& g) { r.adam(g, {.lr = 0.125}); });
}

struct Pair : nn::Module<Pair> {
  nn::Parameter<float, 1, Device> weight{tensor_of<float>({1, 2})};
  nn::Parameter<double, 1, Device> bias{tensor_of<double>({3})};
  Tensor<float, 1, Device> buffer = tensor_of<float>({4});
  void visit(auto& visitor) {
    visitor("weight", weight), visitor("buffer", buffer), visitor("bias", bias), visitor("tied", weight);
  }
};

}  // namespace

TEST_CASE("SGD follows its formula") {
  for (const detail::SgdOptions options : {detail::SgdOptions{}, {0.1, 0, 0.01}, {0.1, 0.9}, {0.1, 0.8, 0.05, true}}) {
    compare<double>(
        awkward_sizes, 0, 4, 1e-13, [&](const auto& list) { return optim::SGD(list, options); },
        [&](PlainOptimizer& r, const Values& g) { r.sgd(g, options); });
  }
}

TEST_CASE("Adam and AdamW follow their formulas, with PyTorch's defaults") {
  compare<double>(
      awkward_sizes, 0, 10, 1e-13, [](const auto& list) { return optim::Adam(list); },
      [](PlainOptimizer& r, const Values& g) { r.adam(g, {1e-3, 0.9, 0.999, 1e-8, 0}); });
  compare<double>(
      awkward_sizes, 1, 10, 1e-13, [](const auto& list) { return optim::AdamW(list); },
      [](PlainOptimizer& r, const Values& g) { r.adam(g, {1e-3, 0.9, 0.999, 1e-8, 0}, 1e-2); });
  compare<double>(
      {3}, 0, 80, 1e-12, [](const auto& list) { return optim::Adam(list, {0.05, 0, 0.4, 0.01, 0.2}); },
      [](PlainOptimizer& r, const Values& g) { r.adam(g, {0.05, 0, 0.4, 0.01, 0.2}); });
}

TEST_CASE("any size, alignment and number of tensors is updated, and nothing beside them") {
  for (const Index offset : {0, 1}) compare_adam<float>({5, 2048, 70001}, offset, 2, 1e-6);
  compare_adam<float>(Sizes(180, 3), 0, 2, 1e-6);
  for (const Index offset : {0, 3}) compare_adam<float16>({9, 2100}, offset, 3, 2e-3);
}

TEST_CASE("16-bit parameters keep their state in float") {
  const Variable w = parameter(tensor_of<float16>({1}));
  const optim::Adam optimizer({w}, {.lr = 0.25});
  set_gradient(w, {0x1p-12});  // float16 cannot hold a thousandth of its square
  optimizer.step();
  check_equal(w, {0.75});
}

TEST_CASE("a braced list may mix ranks, and a step follows a real backward pass") {
  const Variable w = parameter(reshape(tensor_of<float>({1, 2}), {1, 2}));
  const Variable b = parameter(tensor_of<float>({3}));
  optim::SGD optimizer({w, b}, {.lr = 0.5});
  optimizer.zero_grad();
  Variable(sum(w * b)).backward();
  const auto before = w.value() + 1;
  optimizer.step();
  check_equal(w, {-0.5, 0.5});
  check_equal(b, {1.5});
  check_throws<StaleError>([&] { eval(before); }, {});

  optim::set_lr(optimizer, 2);
  optimizer.step();
  check_equal(b, {-4.5});
  CHECK_EQ(optimizer.lr(), 2);
  CHECK_EQ(optim::SGD({w}).lr(), 1e-3);
  CHECK_EQ(optim::SGD({w, b}).lr(), 1e-3);
}

TEST_CASE("a parameter without a gradient stops the step, and one that is visited twice is updated once") {
  Pair model;
  optim::SGD optimizer(model, {.lr = 1});
  set_gradient(model.weight, {1, 1});
  check_throws<ValueError>([&] { optimizer.step(); }, {"SGD", "'bias'", "no gradient", "allow_unused"});
  check_equal(model.weight.value(), {1, 2});
  set_gradient(model.bias, Values{2});
  optimizer.step();
  check_equal(model.weight.value(), {0, 1});
  check_equal(model.bias.value(), {1});
  check_equal(model.buffer, {4});
  optimizer.zero_grad();
  check_throws<ValueError>([&] { optimizer.step(); }, {"'weight'"});
}

TEST_CASE("with allow_unused, each parameter counts its own steps") {
  const Variable often = parameter(tensor_of<double>({1}));
  const Variable seldom = parameter(tensor_of<double>({2}));
  optim::AdamW optimizer({often, seldom}, {.lr = 0.1, .allow_unused = true});
  optimizer.step();
  PlainOptimizer expected_often{{1}}, expected_seldom{{2}};
  for (int step = 0; step < 6; ++step) {
    optimizer.zero_grad();
    const Values gradient = pattern(1, step);
    set_gradient(often, gradient), expected_often.adam(gradient, {.lr = 0.1}, 1e-2);
    if (step % 3 == 1) set_gradient(seldom, gradient), expected_seldom.adam(gradient, {.lr = 0.1}, 1e-2);
    optimizer.step();
  }
  check_close(often, expected_often.value, 1e-13);
  check_close(seldom, expected_seldom.value, 1e-13);
}

TEST_CASE("bad options and parameters are refused") {
  const Variable w = parameter(tensor_of<float>({1, 2}));
  check_throws<ValueError>([&] { optim::SGD({w}, {.lr = -1}); }, {"SGD", "lr", "-1"});
  check_throws<ValueError>([&] { optim::SGD({w}, {.momentum = -1}); }, {"momentum"});
  check_throws<ValueError>([&] { optim::SGD({w}, {.nesterov = true}); }, {"nesterov"});
  check_throws<ValueError>([&] { optim::Adam({w}, {.beta2 = 1}); }, {"beta2", "below 1"});
  check_throws<ValueError>([&] { optim::Adam({w}, {.eps = not_a_number}); }, {"eps"});
  check_throws<ValueError>([&] { optim::AdamW({w}, {.weight_decay = inf}); }, {"AdamW", "weight_decay"});
  check_throws<ValueError>([&] { optim::Adam({w}).set_lr(not_a_number); }, {"lr"});
  check_throws<ValueError>([&] { optim::Adam(std::vector<Variable<float, 1, Device>>{}); }, {"no parameters"});
  check_throws<ValueError>([&] { optim::Adam({track(w.value())}); }, {"parameter(tensor)"});
  check_throws<ValueError>([&] { optim::Adam({w, parameter(slice<0>(w.value(), 1, 2))}); }, {"'0' and '1' share"});
  check_throws<ValueError>([&] { optim::clip_grad_norm({w}, -1); }, {"max_norm"});
}

TEST_CASE("clip_grad_norm scales all gradients by one factor, and gives the norm that they had") {
  Pair model;
  const optim::SGD optimizer(model);
  CHECK_EQ(optim::clip_grad_norm(model, 1).item(), 0);
  set_gradient(model.weight, {3, -4});
  CHECK_EQ(optim::clip_grad_norm(optimizer, 6).item(), 5);
  check_equal(model.weight.grad(), {3, -4});
  set_gradient(model.bias, Values{12});
  check_equal(optimizer.clip_grad_norm(6.5).to(device), {13});
  check_close(model.weight.grad(), {1.5, -2}, 1e-6);
  check_close(model.bias.grad(), {12 * 6.5 / (13 + 1e-6)}, 1e-14);

  set_gradient(model.bias, Values{not_a_number});
  check_equal(optim::clip_grad_norm(model, 1).to(Host{}), {not_a_number});
  check_equal(model.weight.grad(), {not_a_number, not_a_number});
}

TEST_CASE("clip_grad_norm takes in many tensors and long ones") {
  std::vector<Variable<float, 1, Device>> parameters;
  double squares = 0;
  for (int i = 0; i < 100; ++i) {
    const Values gradient = pattern(i == 95 ? 70001 : i % 3, i);
    parameters.push_back(parameter(tensor_of<float>(gradient)));
    set_gradient(parameters.back(), gradient);
    for (const double g : gradient) squares += g * g;
  }
  CHECK(is_close(optim::clip_grad_norm(parameters, 2).item(), std::sqrt(squares), 1e-6));
  CHECK(is_close(optim::clip_grad_norm(parameters, inf).item(), 2, 1e-6));
}

TEST_CASE("a captured step counts its steps, and follows set_lr") {
  const Variable w = parameter(tensor_of<float>({1}));
  optim::Adam optimizer({w}, {.lr = 0.1});
  const auto body = [&] {
    optimizer.zero_grad();
    Variable(sum(w)).backward();
    optimizer.clip_grad_norm(10);
    optimizer.step();
  };
  body();
  const auto step = capture(device, body);
  check_close(w, {0.9});
  for (const double expected : {0.8, 0.7}) step(), check_close(w, {expected});
  optimizer.set_lr(0.25);
  step();
  check_close(w, {0.45});

  const auto refused = [&](auto inside) { static_cast<void>(capture(device, inside)); };
  check_throws<ValueError>([&] { refused([&] { optimizer.set_lr(1); }); }, {"between replays"});
  check_throws<ValueError>([&] { refused([&] { optim::Adam({w}); }); }, {"beforehand"});
  check_throws<ValueError>([&] { refused([&] { optimizer.clip_grad_norm(1).item(); }); }, {"the body waits"});
}
