// Trains an encoder-decoder transformer to reverse sequences of digits. The model is in models/transformer.hpp.
//
//   transformer [--cpu | --gpu] [--steps N]

#include "models/transformer.hpp"

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

#include "choose_device.hpp"
#include "progress.hpp"
#include "sinter/nn.hpp"

using namespace sinter;
using examples::padding;

constexpr std::int64_t start = 1, stop = 2, zero = 3;  // tokens; the digit d is zero + d
constexpr Index shortest = 4, longest = 10;
constexpr Index batch_size = 32;
constexpr double rate = 5e-3;

template <class Device>
struct Sequences {
  Tensor<std::int64_t, 2, Device> source;  // 4 1 5 9 _ _
  Tensor<std::int64_t, 2, Device> target;  // start 9 5 1 4 stop _ _
};

// A sequence is held out if its tokens add up to a multiple of 8, so training never meets one that is.
template <class Device>
Sequences<Device> make_sequences(Index count, bool held_out, std::mt19937& random, Device device) {
  const Tensor source = full<std::int64_t>({count, longest}, padding);
  const Tensor target = full<std::int64_t>({count, longest + 2}, padding);
  for (Index row = 0; row < count;) {
    std::vector<std::int64_t> digits(shortest + random() % (longest - shortest + 1));
    for (std::int64_t& digit : digits) digit = zero + random() % 10;
    if ((std::reduce(digits.begin(), digits.end()) % 8 == 0) != held_out) continue;
    std::copy(digits.begin(), digits.end(), &source(row, 0));
    target(row, 0) = start;
    *std::reverse_copy(digits.begin(), digits.end(), &target(row, 1)) = stop;
    ++row;
  }
  return {source.to(device), target.to(device)};
}

// The model writes one token at a time, each from those that it wrote before.
auto generate(auto& model, const auto& source) {
  Tensor written = full<std::int64_t>({source.shape()[0], longest + 2}, start, source.device());
  for (Index length = 1; length < longest + 2; ++length) {
    const Tensor scores = model(source, slice<1>(written, 0, length));  // plain tensors in: nothing is recorded
    select<1>(written, length).assign(argmax<1>(select<1>(scores, -1)));
  }
  return written;
}

void print_digits(const char* before, const auto& tokens) {
  std::printf("%s", before);
  for (const std::int64_t token : tokens.to_vector()) {
    if (token == stop) break;
    if (token >= zero) std::printf(" %d", static_cast<int>(token - zero));
  }
}

template <class Device>
void train(Index steps, Device device) {
  manual_seed(0);
  std::mt19937 random;
  examples::Transformer<float, Device> model(
      {.tokens = zero + 10, .positions = longest + 1, .width = 32, .heads = 4, .hidden = 64, .depth = 2}, device);
  optim::AdamW optimizer(model, {.lr = rate});

  for (examples::ProgressBar progress(steps); !progress.done();) {
    const auto [source, target] = make_sequences(batch_size, false, random, device);
    Variable loss = model.loss(track(source), target);
    optimizer.zero_grad();
    loss.backward();
    optim::clip_grad_norm(model, 1.0);
    optimizer.set_lr(rate * (1 - progress.fraction()));
    optimizer.step();
    progress.advance(loss);
  }

  model.eval();
  const Index count = std::min<Index>(1000, steps);  // A short run gets a short test.
  const auto [source, target] = make_sequences(count, true, random, device);
  const Tensor written = generate(model, source);
  for (Index row = 0; row < std::min<Index>(3, count); ++row) {
    print_digits("\n", select<0>(source, row));
    print_digits("  ->", select<0>(written, row));
  }
  const Tensor counted = target > start;  // the digits and the stop
  const float accuracy = (sum(cast<float>(counted && written == target)) / sum(cast<float>(counted))).item();
  std::printf("\n\ntoken accuracy on %d held-out sequences: %.2f%%\n", static_cast<int>(count), 100 * accuracy);
}

int main(int argc, char** argv) {
  return examples::run_on_chosen_device(argc, argv, [](auto device, const examples::Arguments& arguments) {
    train(examples::step_count(arguments, 1000), device);
  });
}
