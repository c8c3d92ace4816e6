// Trains an autoencoder on handwritten digits of which half the classes are rare, through a sampler that draws every
// class equally often. The model is in models/autoencoder.hpp.
//
//   encoder [--cpu | --gpu] [--steps N]

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <numeric>
#include <vector>

#include "choose_device.hpp"
#include "models/autoencoder.hpp"
#include "progress.hpp"
#include "sinter/nn.hpp"
#include "sinter/npy.hpp"

using namespace sinter;

constexpr Index digit_count = 10;

template <class Device>
struct Digits {
  Tensor<float, 2, Device> images;  // [rows, 64], from 0 to 1
  Tensor<std::int64_t, 1, Device> labels;
};

// Every fifth row is held out. Of the others, the digits from 5 up keep one row in eight.
template <class Device>
Digits<Device> load_digits(bool held_out, Device device) {
  const Tensor images = load_npy<float, 2>(examples::data_file("digits_images.npy"), {.convert = true});
  const Tensor labels = load_npy<std::int64_t, 1>(examples::data_file("digits_labels.npy"), {.convert = true});
  std::vector<Index> kept, seen(digit_count);
  for (Index row = 0; row < labels.numel(); ++row) {
    if ((row % 5 == 0) != held_out) continue;
    if (held_out || labels(row) < 5 || seen.at(labels(row))++ % 8 == 0) kept.push_back(row);
  }
  const Tensor rows = from_vector<Index>(kept, {kept.size()}, device);
  return {take<0>((images / 16).to(device), rows), take<0>(labels.to(device), rows)};
}

// How often each digit comes up in ten epochs.
void print_shares(const char* title, const auto& loader) {
  std::vector<double> counts(digit_count);
  for (int epoch = 0; epoch < 10; ++epoch) {
    for (const auto& [images, labels] : loader) {
      for (const std::int64_t label : labels.to_vector()) ++counts[label];
    }
  }
  std::printf("%-20s", title);
  for (const double count : counts) std::printf("%5.1f%%", 100 * count / std::reduce(counts.begin(), counts.end()));
  std::printf("\n");
}

template <class Device>
void train(Index steps, Device device) {
  manual_seed(0);
  const Digits training = load_digits(false, device), test = load_digits(true, device);
  const data::TensorDataset dataset(training.images, training.labels);
  const data::WeightedRandomSampler sampler(data::balanced_weights(training.labels), dataset.size());
  // Workers are threads, so the data set and the weights can stay on a GPU.
  const data::DataLoader loader(dataset, sampler, {.batch_size = 64, .drop_last = true, .workers = 2});

  std::printf("\n%-20s", "digit");
  for (int digit = 0; digit < digit_count; ++digit) std::printf("%6d", digit);
  std::printf("\n");
  print_shares("without the sampler", data::DataLoader(dataset, {.batch_size = 64, .shuffle = true}));
  print_shares("with the sampler", loader);
  std::printf("\n");

  examples::Autoencoder<float, Device> model(64, 128, 16, 0.1, device);
  optim::Adam optimizer(model, {.lr = 3e-3});
  for (examples::ProgressBar progress(steps); !progress.done();) {
    for (const auto& [images, labels] : loader) {              // Each pass over a loader is an epoch.
      Variable loss = mse_loss(model(track(images)), images);  // track() turns recording on
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
      progress.advance(loss);
      if (progress.done()) break;
    }
  }

  model.eval();                               // Dropout is off now, and BatchNorm1d uses its running statistics.
  const Tensor rebuilt = model(test.images);  // a plain tensor in: nothing is recorded
  const Tensor mean_image = mean<0>(training.images, keepdims);
  const auto error_of = [&](const auto& guess) { return std::sqrt(mse_loss(test.images, guess).item()); };
  std::printf("\nRMS error of a pixel in held-out digits: %.3f, against %.3f for the mean image\n", error_of(rebuilt),
              error_of(mean_image));
}

int main(int argc, char** argv) {
  return examples::run_on_chosen_device(argc, argv, [](auto device, const examples::Arguments& arguments) {
    train(examples::step_count(arguments, 2000), device);
  });
}
