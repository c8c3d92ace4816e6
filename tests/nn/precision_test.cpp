// Float parameters with 16-bit activations, against what tests/reference/autocast.py recorded from PyTorch.

#include <algorithm>
#include <concepts>
#include <cstdlib>
#include <string>
#include <vector>

#include "sinter/nn.hpp"
#include "sinter/safetensors.hpp"
#include "support/test.hpp"

namespace sinter::test::precision {
namespace {

constexpr const char* recorded = SINTER_TEST_DIR "/reference/autocast.safetensors";
constexpr Index length = 8, token_count = 11, width = 16;

struct Block : nn::Module<Block> {
  auto forward(auto x) const {
    const auto normalised = eval(norm1(x));
    x = x + attention(normalised, normalised, normalised, causal);
    return eval(x + down(gelu(up(norm2(x)))));
  }
  void visit(auto& visitor) {
    visitor("norm1", norm1), visitor("attention", attention), visitor("norm2", norm2);
    visitor("up", up), visitor("down", down);
  }

  nn::LayerNorm<float, Device> norm1{width, device}, norm2{width, device};
  nn::MultiheadAttention<float, Device> attention{width, 2, device};
  nn::Linear<float, Device> up{width, 2 * width, device}, down{2 * width, width, device};
};

template <class Half>
struct Gpt : nn::Module<Gpt<Half>> {
  auto forward(auto ids) const {
    auto x = eval(cast<Half>(tokens(ids) + positions.weight.like(ids)));
    for (const Block& block : blocks) x = block(x);
    return eval(head(norm(x)));
  }
  void visit(auto& visitor) {
    visitor("tokens", tokens), visitor("positions", positions), visitor("blocks", blocks);
    visitor("norm", norm), visitor("head", head);
  }

  nn::Embedding<float, Device> tokens{token_count, width, device}, positions{length, width, device};
  std::vector<Block> blocks = std::vector<Block>(2);
  nn::LayerNorm<float, Device> norm{width, device};
  nn::Linear<float, Device> head{width, token_count, device};
};

template <class Half>
void check_follows_autocast(double tolerance) {
  const Safetensors file(recorded);
  const Gpt<Half> model;
  load_state(recorded, model, {.allow_extra = true, .prefix = "gpt.start."});
  const optim::AdamW optimizer(model, {.lr = 0.01});
  const optim::GradScaler scaler(device, {.enabled = std::same_as<Half, float16>});
  const Tensor batches = file.get<Index, 3>("gpt.tokens", device);
  Values losses;
  for (Index step = 0; step < batches.shape()[0]; ++step) {
    const Tensor batch = select<0>(batches, step);
    const Variable<Half, 3, Device> logits = model(track(slice<1>(batch, 0, length)));
    const Variable loss = cross_entropy(cast<float>(logits), slice<1>(batch, 1, length + 1));
    optimizer.zero_grad();
    scaler.scale(loss).backward();
    scaler.step(optimizer);
    scaler.update();
    losses.push_back(loss.item());
  }
  const Values expected = values(file.get<float, 1>(detail::text({"gpt.", detail::element_name<Half>(), ".losses"})));
  REQUIRE_LT(expected.back(), expected.front() / 3);
  CHECK_EQ(difference(losses, expected, tolerance), "");
}

TEST_CASE("what the user cast for a product may be written before the backward pass") {
  const Tensor x = from_vector<float>({1.0004F, 2}, {1, 2}, device);
  const Variable w = parameter(ones<float>({2, 1}, device));
  const Variable y = matmul(cast<float16>(x), cast<float16>(w));
  x.assign(5);
  y.backward();
  check_equal(w.grad(), {1, 2});
}

TEST_CASE("a small GPT's losses follow PyTorch's autocast") { check_follows_autocast<float16>(1e-3); }

TEST_CASE("convolutions and norms with float parameters take float16, and have float gradients") {
  const Safetensors file(recorded);
  nn::Sequential model{nn::Conv2d(2, 4, 3, device, {.bias = false}),
                       nn::BatchNorm2d(4, device),
                       nn::ConvTranspose2d(4, 4, 2, device),
                       nn::GroupNorm(2, 4, device),
                       nn::Flatten{},
                       nn::Linear(36, 8, device),
                       nn::RMSNorm(8, device, {.eps = 1e-5})};
  load_state(recorded, model, {.allow_extra = true, .prefix = "image.start."});
  const Variable<float16, 2, Device> output = model(track(file.get<float16, 4>("image.input", device)));
  Variable(mean(square(output))).backward();
  check_close(output, values(file.get<double, 2>("image.output")), 2e-3);
  check_close(model.get<1>().running_var, values(file.get<double, 1>("image.end.1.running_var")), 1e-4);
  nn::for_each_parameter(model,
                         [&]<int Rank>(const std::string& name, const nn::Parameter<float, Rank, Device>& weight) {
                           INFO(name);
                           const Tensor expected = file.get<double, Rank>("image.gradient." + name);
                           const double largest = max(abs(expected)).item();
                           Values scaled = values(weight.grad());
                           for (double& slope : scaled) slope /= largest;
                           CHECK_EQ(difference(scaled, values(expected / largest), 4e-3), "");
                         });

  model.eval();
  check_close(model(file.get<float16, 4>("image.input", device)), values(file.get<double, 2>("image.inferred")), 2e-3);
}

TEST_CASE("large layers and chains of small ones round as float16 layers do") {
  manual_seed(17);
  for (const Index size : {8, 200}) {
    const nn::Sequential mixed{nn::Linear(size, size, device), nn::ReLU{}, nn::Linear(size, size, device)};
    const Tensor x = randn<float16>({size, size}, device);
    const auto narrow = [](const Tensor<float16, 2, Device>& input, const auto& layer) {
      return linear(input, eval(cast<float16>(layer.weight.value())), eval(cast<float16>(layer.bias.value())));
    };
    check_close(mixed(x), values(narrow(relu(narrow(x, mixed.get<0>())), mixed.get<2>())), 1e-3);
  }
}

TEST_CASE("a derivative of a model in mixed precision trains it as in float") {
  manual_seed(17);
  const nn::Sequential model{nn::Linear(4, 6, device), nn::RMSNorm(6, device)};
  const Tensor x = randn<float16>({3, 4}, device);
  const auto slopes_of_weight = [&](const auto& input) {
    model.zero_grad();
    const auto [y, dy] = jvp(model, track(input), input * input);
    Variable(mean(square(dy))).backward();
    return values(model.get<0>().weight.grad());
  };
  CHECK_EQ(difference(slopes_of_weight(x), slopes_of_weight(eval(cast<float>(x))), 4e-3), "");
}

TEST_CASE("a norm uses all the digits of its weight, and a product rounds its own as a cast does") {
  const nn::LayerNorm norm(2, device, {.eps = 0});
  norm.weight.value().assign(1 + 0x1p-12), norm.bias.value().assign(-1);
  check_equal(norm(from_vector<float16>({0, 1}, {1, 2}, device)), {-2, 0x1p-12});

  // Each output picks one weight. Ties, subnormal numbers and the largest one are among them.
  const std::vector<float> awkward{1 + 0x1p-11F, 1 + 0x3p-11F, 0x1p-25F, 0x3p-25F, -65519, 0.1F, 1e-9F};
  for (const Index size : {3, 37}) {
    std::vector<float> weights;
    for (Index i = 0; i < size * size; ++i) weights.push_back(awkward[static_cast<std::size_t>(i) % awkward.size()]);
    const Tensor w = from_vector<float>(weights, {size, size}, device);
    const Tensor picks = eye<float16>(size, device);
    for (const Tensor<float, 2, Device>& stored : {w, Tensor(w.t())}) {
      Values rounded;
      for (const float weight : stored.to_vector()) rounded.push_back(float16(weight));
      check_equal(matmul(picks, cast<float16>(stored)), rounded);
      rounded.resize(static_cast<std::size_t>(size));
      check_equal(matmul(slice<0>(picks, 0, 1), cast<float16>(stored)), rounded);
    }
  }
}

TEST_CASE("a layer keeps no copy of its weight, and its gradients have the range of float") {
  constexpr Index rows = 4, size = 256;
  const nn::Linear layer(size, size, device);
  const Variable<float16, 2, Device> x = track(full<float16>({rows, size}, 0x1p-10, device));
  const std::string plan = explain(layer(x.value()));
  INFO(plan);
  // Where cuBLAS runs the product, the weight and the bias are cast first. Each stage has two lines.
  const char* const side = std::getenv("SINTER_PRODUCTS");  // NOLINT(concurrency-mt-unsafe)
  const bool is_cublas = on_cuda && side != nullptr && std::string(side) == "cublas";
  const bool adds_bias_after = plan.find("classic cuBLAS") != std::string::npos;
  CHECK_EQ(std::count(plan.begin(), plan.end(), '\n'), 2 * (1 + (is_cublas ? 2 : 0) + (adds_bias_after ? 1 : 0)));

  const std::size_t before = memory_stats(device).in_use;
  const Variable<float16, 2, Device> y = layer(x);
  CHECK_LT(memory_stats(device).in_use - before, size * size * sizeof(float16) / 8);
  Variable(sum(y) * 0x1p-30).backward();
  check_equal(layer.weight.grad(), Values(size * size, 0x1p-38));
  check_equal(layer.bias.grad(), Values(size, 0x1p-28));
}

}  // namespace
}  // namespace sinter::test::precision
