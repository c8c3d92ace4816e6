#pragma once

// The training runs whose checkpoints release 1466fc8 wrote. This is a user's program of that release: it must go on
// compiling as it is, and a change to it would no longer match the files beside it.

#include <cstdint>
#include <vector>

#include "sinter/nn.hpp"

namespace release_1466fc8 {

using namespace sinter;

inline constexpr Index vocabulary = 7;
inline constexpr Index sequences = 12;
inline constexpr Index length = 5;
inline constexpr Index width = 8;

/// Every kind of module that has state, a tied weight, and dropout, which needs the saved random numbers.
template <class Device>
struct LanguageModel : nn::Module<LanguageModel<Device>> {
  using Linear = nn::Linear<float, Device>;
  using BatchNorm = nn::BatchNorm1d<float, Device>;

  /// Sums of a few hundred floats, over three steps, may be added in any order.
  static constexpr double tolerance = 1e-4;

  nn::Embedding<float, Device> embedding;
  nn::LayerNorm<float, Device> layer_norm;
  nn::MultiheadAttention<float, Device> attention;
  nn::RMSNorm<float, Device> rms_norm;
  nn::Sequential<Linear, BatchNorm, nn::Tanh, nn::Dropout> mixer;
  Linear head;

  explicit LanguageModel(Device device)
      : embedding(vocabulary, width, device),
        layer_norm(width, device),
        attention(width, 2, device),
        rms_norm(width, device),
        mixer(Linear(width, width, device, {.bias = false}), BatchNorm(width, device), nn::Tanh{}, nn::Dropout(0.25)),
        head(width, vocabulary, device) {
    head.weight = embedding.weight;
  }

  void visit(auto& visitor) {
    visitor("embedding", embedding), visitor("layer_norm", layer_norm), visitor("attention", attention);
    visitor("rms_norm", rms_norm), visitor("mixer", mixer), visitor("head", head);
  }

  auto loss(const Tensor<std::int64_t, 2, Device>& tokens) {
    const Variable x = layer_norm(embedding(track(tokens)));
    const Variable attended = rms_norm(attention(x, x, x));
    const Variable logits = head(mixer(reshape(attended, {tokens.numel(), width})));
    return sinter::eval(cross_entropy(logits, reshape(tokens, {tokens.numel()})));
  }
};

/// A weight of each 16-bit type. The optimizer keeps their state in float.
template <class Device>
struct SixteenBitModel : nn::Module<SixteenBitModel<Device>> {
  /// A weight may round to the neighbouring bfloat16.
  static constexpr double tolerance = 0x1p-7;

  nn::Parameter<bfloat16, 1, Device> scale;
  nn::Parameter<float16, 1, Device> shift;

  explicit SixteenBitModel(Device device)
      : scale(randn<bfloat16>({length}, device)), shift(randn<float16>({length}, device)) {}

  void visit(auto& visitor) { visitor("scale", scale), visitor("shift", shift); }

  auto loss(const Tensor<std::int64_t, 2, Device>& tokens) {
    const Variable x = track(cast<float>(tokens) / vocabulary);
    return sinter::eval(mean(square(x * cast<float>(scale.like(x)) + cast<float>(shift.like(x)) - 1)));
  }
};

/// Trains for one shuffled epoch, lowers the learning rate, and returns the loss of each step.
template <class Model, class Optimizer, class Device>
std::vector<double> train_epoch(Model& model, const Optimizer& optimizer, const Tensor<std::int64_t, 2, Device>& all) {
  std::vector<double> losses;
  for (const auto& [tokens] : data::DataLoader(data::TensorDataset(all), {.batch_size = 4, .shuffle = true})) {
    const Variable loss = model.loss(tokens);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    losses.push_back(loss.item());
  }
  optimizer.set_lr(optimizer.lr() / 2);
  return losses;
}

/// Calls `visit(name, model, optimizer)` for each run, with a new model and optimizer.
template <class Device, class Visit>
void for_each_run(Device device, const Visit& visit) {
  // The bias of the attention's keys has a gradient of rounding errors alone, which a small eps would magnify.
  constexpr double eps = 1e-3;
  LanguageModel for_sgd(device), for_adam(device), for_adamw(device);
  SixteenBitModel sixteen_bit(device);
  visit("sgd", for_sgd, optim::SGD(for_sgd, {.lr = 0.05, .momentum = 0.9}));
  visit("adam", for_adam, optim::Adam(for_adam, {.lr = 0.02, .eps = eps, .weight_decay = 0.01}));
  visit("adamw", for_adamw, optim::AdamW(for_adamw, {.lr = 0.02, .eps = eps, .weight_decay = 0.1}));
  visit("16_bit", sixteen_bit, optim::AdamW(sixteen_bit, {.lr = 0.2}));
}

}  // namespace release_1466fc8
