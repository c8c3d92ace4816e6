// Single convolutions with a bias and a ReLU, and ResNet-18.

#include <cmath>
#include <cstdint>
#include <memory>

#include "../../examples/models/resnet.hpp"
#include "with_sinter.hpp"

namespace bench {
namespace {

using ResNet = examples::ResNet18<sinter::Host>;

Run convolution_layer(const std::string& name, const ConvolutionSizes& s) {
  using namespace sinter;
  const Tensor b = input(3, 1, s.outputs);
  if (name == "conv1d") {
    const Tensor x = input(1, 1, s.batch, s.inputs, s.side);
    const Tensor w = input(2, 0.1F, s.outputs, s.inputs, s.kernel);
    return assigning([=] { return relu(conv1d(x, w, b, {.stride = s.stride, .padding = s.padding})); });
  }
  const Tensor x = input(1, 1, s.batch, s.inputs, s.side, s.side);
  if (name == "conv_transpose2d") {
    const Tensor w = input(2, 0.1F, s.inputs, s.outputs, s.kernel, s.kernel);
    return assigning([=] { return relu(conv_transpose2d(x, w, b, {.stride = s.stride, .padding = s.padding})); });
  }
  const Index groups = name == "conv2d depthwise" ? s.inputs : 1;
  const Tensor w = input(2, 0.1F, s.outputs, s.inputs / groups, s.kernel, s.kernel);
  return assigning([=] { return relu(conv2d(x, w, b, {.stride = s.stride, .padding = s.padding, .groups = groups})); });
}

/// The convolutions take seeds from 4 on, in the order of the state. The norms stay as they start.
std::shared_ptr<ResNet> seeded_resnet() {
  const auto model = std::make_shared<ResNet>(1000, sinter::Host{});
  int seed = 4;
  const auto fill = [&](const sinter::nn::Conv2d<>& layer) {
    const auto& shape = layer.weight.shape();
    // He's bound keeps the scale of the activations, so that an error in any layer reaches the logits.
    const float bound = std::sqrt(6 / static_cast<float>(shape[1] * shape[2] * shape[3]));
    layer.weight.value().assign(input(seed++, bound, shape[0], shape[1], shape[2], shape[3]));
  };
  fill(model->conv1);
  for (auto* stage : {&model->layer1, &model->layer2, &model->layer3, &model->layer4}) {
    for (auto& block : *stage) {
      fill(block.conv1);
      fill(block.conv2);
      if (block.downsample) fill(block.downsample->get<0>());
    }
  }
  model->fc.weight.value().assign(input(2, 0.01F, 1000, 512));
  model->fc.bias.value().assign(input(3, 0.01F, 1000));
  return model;
}

Run resnet_inference(Index batch, Index side) {
  const auto model = seeded_resnet();
  model->eval();
  return giving([model, pictures = input(1, 1, batch, 3, side, side)] { return (*model)(pictures); });
}

/// Picture i has class i. The result is the first two losses, of which the second depends on every gradient.
Run resnet_step(Index batch, Index side) {
  using namespace sinter;
  const auto model = seeded_resnet();
  const auto optimizer = std::make_shared<optim::SGD>(optim::SGD(*model, {.lr = 1e-3, .momentum = 0.9}));
  const Tensor pictures = input(1, 1, batch, 3, side, side);
  const Tensor labels = arange<std::int64_t>(batch);
  const auto step = [=] {
    const Variable loss = cross_entropy((*model)(track(pictures)), labels);
    optimizer->zero_grad();
    loss.backward();
    optimizer->step();
    return loss.value().item();
  };
  return {timing(step), [=] { return std::vector<float>{step(), step()}; }};
}

}  // namespace

Run sinter_convolution_case(const Case& task, bool is_stepwise) {
  if (!task.has_convolutions || is_stepwise) return {};
  const std::vector<Index>& s = task.sizes;
  if (task.name == "ResNet-18") return resnet_inference(s[0], s[1]);
  if (task.name == "ResNet-18 step") return resnet_step(s[0], s[1]);
  return convolution_layer(task.name, ConvolutionSizes(s));
}

}  // namespace bench
