// A small decoder-only language model: it trains on counting, and then writes a few tokens.

#include <cstdint>
#include <cstdio>
#include <vector>

#include "device.hpp"

using namespace sinter;

namespace {

constexpr Index vocabulary = 16, length = 8, width = 16;

struct Block : nn::Module<Block> {
  nn::LayerNorm<float, Device> attention_norm{width};
  nn::RMSNorm<float, Device> mlp_norm{width};
  nn::MultiheadAttention<float, Device> attention{width, 2};
  nn::Linear<float, Device> up{width, 4 * width}, down{4 * width, width};

  auto forward(auto x) const {
    const auto normed = eval(attention_norm(x));
    x = x + attention(normed, normed, normed, causal);
    return eval(x + down(gelu(up(mlp_norm(x)))));
  }
  void visit(auto& visitor) {
    visitor("attention_norm", attention_norm), visitor("mlp_norm", mlp_norm), visitor("attention", attention);
    visitor("up", up), visitor("down", down);
  }
};

struct Decoder : nn::Module<Decoder> {
  nn::Embedding<float, Device> tokens{vocabulary, width};
  nn::Parameter<float, 2, Device> positions{0.02 * randn<float>({length, width}, Device{})};
  std::vector<Block> blocks = std::vector<Block>(2);

  auto forward(const auto& ids) const {
    auto x = eval(tokens(ids) + slice<0>(positions.like(ids), 0, ids.shape()[1]));
    for (const Block& block : blocks) x = block(x);
    return linear(x, tokens.weight.like(x));
  }
  void visit(auto& visitor) { visitor("tokens", tokens), visitor("positions", positions), visitor("blocks", blocks); }
};

}  // namespace

int main() {
  const Device device;
  manual_seed(1);
  const Decoder model;
  optim::AdamW optimizer(model, {.lr = 1e-2});
  const Tensor text = unsqueeze<1>(arange<std::int64_t>(4, device)) + arange<std::int64_t>(length + 1, device);
  for (int step = 0; step < 10; ++step) {
    const Variable loss = cross_entropy(model(track(slice<1>(text, 0, length))), slice<1>(text, 1, length + 1));
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    std::printf("loss %.9g\n", loss.item());
  }
  const Tensor written = zeros<std::int64_t>({1, length}, device);
  for (Index known = 1; known < length; ++known) {
    const Tensor scores = model(slice<1>(written, 0, known));
    select<1>(written, known).assign(argmax<1>(select<1>(scores, -1)));
  }
  for (const std::int64_t token : written.to_vector()) std::printf("%d\n", static_cast<int>(token));
}
