// The cases that run a whole network: each as it is written, and captured.

#include <sinter/nn.hpp>

#include "tensors.hpp"

namespace bench {
namespace {

using namespace sinter;

void measure_step(const std::string& name, const Sizes& sizes, int most_launches, const Work& step,
                  const Work& in_steps = {}) {
  step();  // Only the second step holds the old gradients and new activations at once, which warms the pool.
  Case plain{name, sizes, most_launches};
  plain.contenders = {{fused, step}};
  if (in_steps) plain.contenders.push_back({stepwise, in_steps});
  measure(plain);
  Case captured{name + ", captured", sizes};
  captured.contenders = {{fused, capture(gpu, step)}};
  measure(captured);
}

void measure_two_layers(Index batch, Index inputs, Index hidden, Index outputs) {
  const Tensor x = input(1, batch, inputs);
  const Tensor y = input(2, batch, outputs);
  const Tensor w1 = input(3, inputs, hidden);
  const Tensor w2 = input(4, hidden, outputs);
  const Tensor loss = empty<float>({1}, gpu);
  const auto step = [&] {
    const Tensor h = relu(matmul(x, w1));
    const Tensor d = matmul(h, w2) - y;
    loss.assign(sum(square(d)));
    const Tensor dh = where(h > 0, 2 * matmul(d, w2.t()), 0);
    w2 -= 2e-6F * matmul(h.t(), d);
    w1 -= 1e-6F * matmul(x.t(), dh);
  };
  const auto in_steps = [&] {
    const Tensor h = relu(eval(matmul(x, w1)));
    const Tensor d = eval(matmul(h, w2)) - y;
    loss.assign(sum(eval(square(d))));
    const Tensor dh = where(eval(h > 0), eval(2 * eval(matmul(d, w2.t()))), 0);
    w2 -= eval(2e-6F * eval(matmul(h.t(), d)));
    w1 -= eval(1e-6F * eval(matmul(x.t(), dh)));
  };
  measure_step("two-layer step", {batch, inputs, hidden, outputs}, 7, step, in_steps);
}

template <class Model>
void measure_training(const std::string& name, const Sizes& sizes, int most_launches, Model model) {
  const Tensor x = input(1, sizes.front(), sizes[1]);
  const Tensor y = input(2, sizes.front(), sizes.back());
  optim::Adam optimizer(model, {.lr = 1e-3});
  measure_step(name, sizes, most_launches, [&] {
    Variable loss = mse_loss(model(track(x)), y);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
  });
}

void measure_encoder(Index batch, Index inputs, Index hidden, Index outputs) {
  measure_training("encoder step", {batch, inputs, hidden, outputs}, 16,
                   nn::Sequential{nn::Linear(inputs, hidden, gpu), nn::BatchNorm1d(hidden, gpu), nn::ReLU{},
                                  nn::Dropout(0.5), nn::Linear(hidden, outputs, gpu), nn::Sigmoid{}});
}

void measure_tiny_mlp(Index batch, Index inputs, Index hidden, Index outputs) {
  measure_training("tiny MLP step", {batch, inputs, hidden, outputs}, 11,
                   nn::Sequential{nn::Linear(inputs, hidden, gpu), nn::ReLU{}, nn::Linear(hidden, outputs, gpu)});
}

/// The shape of all-MiniLM-L6-v2's layers, with random weights.
struct MiniLmLayer {
  static constexpr Index width = 384;

  Floats<3> operator()(const Floats<3>& x, const Tensor<bool, 4, Cuda>& mask) {
    const Tensor attended = norm1(self_attention(x, x, x, mask) + x);
    return norm2(down(gelu(up(attended))) + attended);
  }

  nn::MultiheadAttention<float, Cuda> self_attention{width, 12, gpu};
  nn::Linear<float, Cuda> up{width, 4 * width, gpu};
  nn::Linear<float, Cuda> down{4 * width, width, gpu};
  nn::LayerNorm<float, Cuda> norm1{width, gpu};
  nn::LayerNorm<float, Cuda> norm2{width, gpu};
};

void measure_minilm(int depth, Index sentences, Index tokens) {
  std::vector<MiniLmLayer> layers(depth);
  const Tensor embedded = input(1, sentences, tokens, MiniLmLayer::width);
  const Tensor mask = input(2, sentences, 1, 1, tokens) > -0.6;
  measure_step("MiniLM layers", {depth, sentences, tokens}, 10 * depth, [&] {
    Floats<3> x = embedded;
    for (MiniLmLayer& layer : layers) x = layer(x, mask);
  });
}

}  // namespace

void measure_steps(Scale scale) {
  const Index shrink = scale == Scale::tiny ? 4 : 1;
  measure_two_layers(64 / shrink, 1000 / shrink, 100 / shrink, 10);
  measure_encoder(64 / shrink, 2048 / shrink, 256 / shrink, 64 / shrink);
  measure_tiny_mlp(32, 16, 32, 4);
  measure_minilm(scale == Scale::tiny ? 1 : 6, 1, 32 / shrink);
  if (scale == Scale::timed) measure_minilm(6, 32, 128);
}

}  // namespace bench
