// sinter-gpu-agreement: computes on the GPU and on Host what has no peer among the timed cases, and compares every
// element. It prints a line for each, and the exit status is 0 where all agree.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <exception>
#include <vector>

#include "../models.hpp"

namespace bench {
namespace {

using namespace sinter;

/// Of the largest element. The devices sum in different orders, and training carries that through a few steps.
constexpr float tolerance = 2e-4F;

/// `compute(device)` gives a vector of floats.
template <class Compute>
bool agrees(const char* name, Compute compute) try {
  std::printf("%s: ", name);
  std::fflush(stdout);
  const std::vector<float> expected = compute(Host{});
  const std::vector<float> found = compute(Cuda{});
  float scale = 0;
  for (const float value : expected) scale = std::max(scale, std::abs(value));
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (std::abs(found.at(i) - expected[i]) <= tolerance * scale) continue;
    std::printf("WRONG: element %zu is %g, and %g on Host\n", i, found[i], expected[i]);
    return false;
  }
  std::printf("%zu elements agree\n", expected.size());
  return true;
} catch (const std::exception& error) {
  std::printf("FAILED: %s\n", error.what());
  return false;
}

bool expressions_agree() {
  // Odd, so that rows are unaligned and the last tile is partial.
  const auto matrix = [](auto device, int seed) { return seeded(device, seed, 1, 333, 333); };
  bool all =
      agrees("a + b.t()", [&](auto device) { return eval(matrix(device, 1) + matrix(device, 2).t()).to_vector(); });
  all &= agrees("sum<0>(a)", [&](auto device) { return eval(sum<0>(matrix(device, 1))).to_vector(); });
  all &= agrees("cosine similarity", [&](auto device) {
    const auto a = matrix(device, 1);
    const auto b = matrix(device, 2);
    return eval(sum<-1>(a * b) / (norm<-1>(a) * norm<-1>(b))).to_vector();
  });
  return all;
}

bool networks_agree() {
  const std::vector<Index> sizes{16, 250, 25, 10};
  constexpr int steps = 4;
  bool all = agrees("two-layer step", [&](auto device) {
    const TwoLayers network(sizes, device);
    std::vector<float> losses;
    for (int step = 0; step < steps; ++step) {
      network.step(fused);
      losses.push_back(network.loss.item());
    }
    return losses;
  });
  all &= agrees("encoder step, without dropout",
                [&](auto device) { return Training(sizes, encoder(sizes, 0, device), device).next_losses(steps); });
  all &= agrees("tiny MLP step",
                [&](auto device) { return Training(sizes, tiny_mlp(sizes, device), device).next_losses(steps); });
  all &= agrees("MiniLM layer, with masked attention",
                [](auto device) { return MiniLm(1, 2, 8, device).encode().to_vector(); });
  return all;
}

}  // namespace
}  // namespace bench

int main() {
  const bool expressions = bench::expressions_agree();
  const bool networks = bench::networks_agree();
  return expressions && networks ? 0 : 1;
}
