// A small classifier with a data loader: the least that a training program holds.

#include <cstdio>

#include "device.hpp"

int main() {
  using namespace sinter;
  const Device device;
  manual_seed(1);
  const Tensor features = randn<float>({512, 20}, device);
  const Tensor labels = argmax<1>(matmul(features, randn<float>({20, 4}, device)));
  nn::Sequential model(nn::Linear<float, Device>(20, 64, device), nn::ReLU(), nn::Dropout(0.1),
                       nn::Linear<float, Device>(64, 4, device));
  optim::Adam optimizer(model, {.lr = 1e-2});
  const data::DataLoader loader(data::TensorDataset(features, labels), {.batch_size = 32, .shuffle = true});
  for (int epoch = 0; epoch < 5; ++epoch) {
    float last = 0;
    for (const auto& [x, y] : loader) {
      const Variable loss = cross_entropy(model(track(x)), y);
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
      last = loss.item();
    }
    std::printf("loss %.9g\n", last);
  }
  model.eval();
  std::printf("accuracy %.9g\n", mean(cast<float>(argmax<1>(model(features)) == labels)).item());
}
