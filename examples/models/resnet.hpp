#pragma once

// ResNet-18, from He et al., "Deep Residual Learning for Image Recognition" (2015). Its state has the names that
// torchvision and timm give it.

#include <optional>
#include <vector>

#include "sinter/nn.hpp"

namespace examples {

using namespace sinter;

/// relu(F(x) + x), where F is two 3 x 3 convolutions. A block that halves the map projects x to fit.
template <class Device>
struct ResidualBlock : nn::Module<ResidualBlock<Device>> {
  using Conv = nn::Conv2d<float, Device>;
  using Norm = nn::BatchNorm2d<float, Device>;

  Conv conv1, conv2;
  Norm bn1, bn2;
  std::optional<nn::Sequential<Conv, Norm>> downsample;

  ResidualBlock(Index in, Index out, Index stride, Device device)
      : conv1(in, out, 3, device, {.stride = stride, .padding = 1, .bias = false}),
        conv2(out, out, 3, device, {.padding = 1, .bias = false}),
        bn1(out, device),
        bn2(out, device) {
    if (stride > 1) downsample.emplace(Conv(in, out, 1, device, {.stride = stride, .bias = false}), Norm(out, device));
  }

  // In inference, each convolution is one launch together with the norm, the sum and the ReLU after it.
  auto forward(const auto& x) {
    const auto shortcut = downsample ? eval((*downsample)(x)) : x;
    const auto hidden = relu(bn1(conv1(x)));
    return eval(relu(bn2(conv2(hidden)) + shortcut));
  }

  void visit(auto& visitor) {
    visitor("conv1", conv1), visitor("bn1", bn1), visitor("conv2", conv2), visitor("bn2", bn2);
    if (downsample) visitor("downsample", *downsample);
  }
};

template <class Device>
struct ResNet18 : nn::Module<ResNet18<Device>> {
  using Stage = std::vector<ResidualBlock<Device>>;

  nn::Conv2d<float, Device> conv1;
  nn::BatchNorm2d<float, Device> bn1;
  Stage layer1, layer2, layer3, layer4;
  nn::Linear<float, Device> fc;

  ResNet18(Index classes, Device device)
      : conv1(3, 64, 7, device, {.stride = 2, .padding = 3, .bias = false}),
        bn1(64, device),
        layer1{{64, 64, 1, device}, {64, 64, 1, device}},
        layer2{{64, 128, 2, device}, {128, 128, 1, device}},
        layer3{{128, 256, 2, device}, {256, 256, 1, device}},
        layer4{{256, 512, 2, device}, {512, 512, 1, device}},
        fc(512, classes, device) {}

  // From pictures of [batch, 3, height, width], the logits of [batch, classes].
  auto forward(const auto& pictures) {
    const auto stem = eval(relu(bn1(conv1(pictures))));
    auto x = eval(max_pool2d(stem, 3, {.stride = 2, .padding = 1}));
    for (Stage* stage : {&layer1, &layer2, &layer3, &layer4}) {
      for (auto& block : *stage) x = block(x);
    }
    return eval(fc(mean<2, 3>(x)));
  }

  void visit(auto& visitor) {
    visitor("conv1", conv1), visitor("bn1", bn1);
    visitor("layer1", layer1), visitor("layer2", layer2), visitor("layer3", layer3), visitor("layer4", layer4);
    visitor("fc", fc);
  }
};

}  // namespace examples
