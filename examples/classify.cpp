// Runs timm/resnet18.a1_in1k from its unchanged model.safetensors, and prints what a picture most likely shows.
//
//   python examples/classify_inputs.py inputs cat.jpg
//   classify [--cpu | --gpu] inputs/model.safetensors inputs/labels.txt inputs/picture.npy [logits.npy]

#include <cstdint>
#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

#include "choose_device.hpp"
#include "models/resnet.hpp"
#include "sinter/npy.hpp"
#include "sinter/safetensors.hpp"

using namespace sinter;

constexpr Index classes = 1000;

std::vector<std::string> read_labels(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw ValueError("cannot open " + path);
  std::vector<std::string> labels;
  for (std::string line; std::getline(file, line);) labels.push_back(line);
  if (labels.size() != classes) {
    throw ValueError(path + " must name one of the 1000 classes on each line, but has " +
                     std::to_string(labels.size()));
  }
  return labels;
}

// From bytes of [height, width, 3], a batch of one picture, scaled as the model's config.json says.
template <class Device>
auto load_picture(const std::string& path, Device device) {
  const Tensor bytes = load_npy<std::uint8_t, 3>(path, device);
  if (bytes.shape()[2] != 3) throw ShapeError("the picture must be [height, width, 3], in red, green and blue");
  const Tensor mean = from_vector<float>({0.485f, 0.456f, 0.406f}, {3}, device);
  const Tensor deviation = from_vector<float>({0.229f, 0.224f, 0.225f}, {3}, device);
  return eval(unsqueeze<0>(permute<2, 0, 1>((cast<float>(bytes) / 255 - mean) / deviation)));
}

template <class Device>
void classify(const examples::Arguments& files, Device device) {
  const std::vector<std::string> labels = read_labels(files[1]);
  const Tensor picture = load_picture(files[2], device);

  examples::ResNet18 model(classes, device);
  load_state(files[0], model);
  model.eval();  // The norms then use their running statistics.
  const Tensor logits = select<0>(model(picture), 0);
  if (files.size() > 3) save_npy(files[3], logits);

  const auto [chances, best] = topk(softmax(logits.to(Host{})), 5);
  std::printf("\nThe five likeliest classes:\n");
  for (Index place = 0; place < best.numel(); ++place) {
    std::printf("%5.1f%%  %s\n", 100 * chances(place), labels[best(place)].c_str());
  }
}

int main(int argc, char** argv) {
  return examples::run_on_chosen_device(argc, argv, [](auto device, const examples::Arguments& files) {
    if (files.size() != 3 && files.size() != 4) {
      throw ValueError("usage: classify [--cpu | --gpu] model.safetensors labels.txt picture.npy [logits.npy]");
    }
    classify(files, device);
  });
}
