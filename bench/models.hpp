#pragma once

// The networks of the benchmarks. Their weights and inputs are seeded, so that devices and libraries can be compared.
// The `sizes` of a training step are its batch, and the widths of its input, hidden layer and output.

#include <cmath>
#include <sinter/nn.hpp>
#include <utility>
#include <vector>

#include "operands.hpp"

namespace bench {

/// Two layers, with gradients and updates that are written by hand.
template <class Device>
struct TwoLayers {
  TwoLayers(const std::vector<Index>& sizes, Device device)
      : x(seeded(device, 1, 1, sizes[0], sizes[1])),
        y(seeded(device, 2, 1, sizes[0], sizes[3])),
        w1(seeded(device, 3, 0.1F, sizes[1], sizes[2])),
        w2(seeded(device, 4, 0.1F, sizes[2], sizes[3])),
        loss(sinter::zeros<float>({1}, device)) {}

  /// `done` is `fused` or `stepwise`.
  template <class Done>
  void step(Done done) const {
    using namespace sinter;
    const Tensor h = relu(done(matmul(x, w1)));
    const Tensor d = done(matmul(h, w2)) - y;
    loss.assign(sum(done(square(d))));
    const Tensor dh = where(done(h > 0), done(2 * done(matmul(d, w2.t()))), 0);
    w2 -= done(2e-6F * done(matmul(h.t(), d)));
    w1 -= done(1e-6F * done(matmul(x.t(), dh)));
  }

  sinter::Tensor<float, 2, Device> x, y, w1, w2;
  sinter::Tensor<float, 1, Device> loss;
};

template <class Device>
void seed_layer(Device device, int seed, const sinter::nn::Parameter<float, 2, Device>& weight,
                const sinter::nn::Parameter<float, 1, Device>& bias) {
  const float bound = 1 / std::sqrt(static_cast<float>(weight.shape()[1]));
  weight.value().assign(seeded(device, seed, bound, weight.shape()[0], weight.shape()[1]));
  bias.value().assign(seeded(device, seed + 1, bound, bias.numel()));
}

template <class Device>
sinter::nn::Linear<float, Device> seeded_linear(Device device, int seed, Index inputs, Index outputs) {
  sinter::nn::Linear<float, Device> layer(inputs, outputs, device);
  seed_layer(device, seed, layer.weight, layer.bias);
  return layer;
}

template <class Device>
auto encoder(const std::vector<Index>& sizes, double dropout, Device device) {
  namespace nn = sinter::nn;
  return nn::Sequential{seeded_linear(device, 3, sizes[1], sizes[2]),
                        nn::BatchNorm1d<float, Device>(sizes[2], device),
                        nn::ReLU{},
                        nn::Dropout(dropout),
                        seeded_linear(device, 5, sizes[2], sizes[3]),
                        nn::Sigmoid{}};
}

template <class Device>
auto tiny_mlp(const std::vector<Index>& sizes, Device device) {
  return sinter::nn::Sequential{seeded_linear(device, 3, sizes[1], sizes[2]), sinter::nn::ReLU{},
                                seeded_linear(device, 5, sizes[2], sizes[3])};
}

/// Fits a model to one batch, with Adam.
template <class Model, class Device>
class Training {
 public:
  Training(const std::vector<Index>& sizes, Model model, Device device)
      : x_(seeded(device, 1, 1, sizes[0], sizes[1])),
        y_(seeded(device, 2, 1, sizes[0], sizes[3])),
        model_(std::move(model)) {}

  /// Returns the loss.
  auto step() {
    sinter::Variable loss = sinter::mse_loss(model_(sinter::track(x_)), y_);
    optimizer_.zero_grad();
    loss.backward();
    optimizer_.step();
    return loss.value();
  }

  std::vector<float> next_losses(std::size_t steps) {
    std::vector<float> losses(steps);
    for (float& loss : losses) loss = step().item();
    return losses;
  }

 private:
  sinter::Tensor<float, 2, Device> x_, y_;
  Model model_;
  sinter::optim::Adam optimizer_{model_, {.lr = 1e-3}};
};

/// Layers in the shape of all-MiniLM-L6-v2's, with a batch of embedded sentences and its padding mask.
template <class Device>
class MiniLm {
 public:
  using Activations = sinter::Tensor<float, 3, Device>;

  MiniLm(int depth, Index sentences, Index tokens, Device device) {
    for (int layer = 0; layer < depth; ++layer) layers_.emplace_back(3 + 8 * layer, device);
    embedded_ = seeded(device, 1, 1, sentences, tokens, width);
    mask_ = sinter::eval(seeded(device, 2, 1, sentences, 1, 1, tokens) > -0.6);
  }

  Activations encode() {
    Activations x = embedded_;
    for (Layer& layer : layers_) x = layer(x, mask_);
    return x;
  }

 private:
  using Mask = sinter::Tensor<bool, 4, Device>;
  static constexpr Index width = 384;
  static constexpr Index heads = 12;

  struct Layer {
    Layer(int seed, Device device)
        : self_attention(width, heads, device),
          up(seeded_linear(device, seed, width, 4 * width)),
          down(seeded_linear(device, seed + 2, 4 * width, width)),
          norm1(width, device),
          norm2(width, device) {
      seed_layer(device, seed + 4, self_attention.in_proj_weight, self_attention.in_proj_bias);
      seed_layer(device, seed + 6, self_attention.out_proj.weight, self_attention.out_proj.bias);
    }

    Activations operator()(const Activations& x, const Mask& mask) {
      const Activations attended = norm1(self_attention(x, x, x, mask) + x);
      return norm2(down(sinter::gelu(up(attended))) + attended);
    }

    sinter::nn::MultiheadAttention<float, Device> self_attention;
    sinter::nn::Linear<float, Device> up, down;
    sinter::nn::LayerNorm<float, Device> norm1, norm2;
  };

  std::vector<Layer> layers_;
  Activations embedded_;
  Mask mask_;
};

}  // namespace bench
