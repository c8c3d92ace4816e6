// Trains a graph network to predict how well a molecule dissolves in water, from measurements of 1025 others.
// The model is in models/graph_network.hpp, and the data set in solubility.hpp.
//
//   molecules [--cpu | --gpu] [--steps N]

#include <cmath>
#include <cstdio>

#include "choose_device.hpp"
#include "models/graph_network.hpp"
#include "progress.hpp"
#include "sinter/nn.hpp"
#include "solubility.hpp"

using namespace sinter;

constexpr Index batch_size = 32;
constexpr double rate = 3e-3;

template <class Device>
void train(Index steps, Device device) {
  using Dataset = examples::Solubility<Device>;
  const Dataset training(false, device), test(true, device);
  const float baseline = training.mean_value();  // The model learns the difference from this.

  manual_seed(0);
  examples::GraphNetwork<float, Device> model(
      {.atom_features = Dataset::atom_features, .bond_features = Dataset::bond_features, .width = 48, .depth = 3}, 0.1,
      device);
  optim::Adam optimizer(model, {.lr = rate});
  const data::DataLoader loader(&training,
                                {.batch_size = batch_size, .shuffle = true, .drop_last = true, .workers = 1});

  for (examples::ProgressBar progress(steps); !progress.done();) {
    for (const auto& [atoms, structure, values] : loader) {
      Variable loss = mse_loss(model(track(atoms), structure), eval(values - baseline));
      optimizer.zero_grad();
      loss.backward();
      optimizer.set_lr(rate * (1 - progress.fraction()));
      optimizer.step();
      progress.advance(loss);
      if (progress.done()) break;
    }
  }

  model.eval();
  float model_error = 0, baseline_error = 0;
  for (const auto& [atoms, structure, values] : data::DataLoader(&test, {.batch_size = batch_size})) {
    const Tensor difference = values - baseline;
    model_error += sum(square(model(atoms, structure) - difference)).item();
    baseline_error += sum(square(difference)).item();
  }
  const auto count = static_cast<float>(test.size());
  std::printf("\nRMS error of log solubility on %.0f held-out molecules: %.2f, against %.2f for predicting the mean\n",
              count, std::sqrt(model_error / count), std::sqrt(baseline_error / count));
}

int main(int argc, char** argv) {
  return examples::run_on_chosen_device(argc, argv, [](auto device, const examples::Arguments& arguments) {
    train(examples::step_count(arguments, 1500), device);
  });
}
