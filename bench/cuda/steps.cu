// The cases that run a whole network: each as it is written, and captured.

#include "../models.hpp"
#include "tensors.hpp"

namespace bench {
namespace {

void measure_step(const std::string& name, const Sizes& sizes, int most_launches, const Work& step,
                  const Work& in_steps = {}) {
  step();  // Only the second step holds the old gradients and new activations at once, which warms the pool.
  Case plain{name, sizes, most_launches};
  plain.contenders = {{fused_name, step}};
  if (in_steps) plain.contenders.push_back({stepwise_name, in_steps});
  measure(plain);
  Case captured{name + ", captured", sizes};
  captured.contenders = {{fused_name, sinter::capture(gpu, step)}};
  measure(captured);
}

void measure_two_layers(const Sizes& sizes) {
  const std::string name = "two-layer step";
  if (!begin_part(name, sizes)) return;
  const TwoLayers network(sizes, gpu);
  measure_step(name, sizes, 6, [&] { network.step(fused); }, [&] { network.step(stepwise); });
}

template <class Make>
void measure_training(const std::string& name, const Sizes& sizes, int most_launches, Make make_model) {
  if (!begin_part(name, sizes)) return;
  Training training(sizes, make_model(sizes), gpu);
  measure_step(name, sizes, most_launches, [&] { training.step(); });
}

void measure_minilm(int depth, Index sentences, Index tokens) {
  const std::string name = "MiniLM layers";
  const Sizes sizes{depth, sentences, tokens};
  if (!begin_part(name, sizes)) return;
  MiniLm model(depth, sentences, tokens, gpu);
  measure_step(name, sizes, 10 * depth, [&] { model.encode(); });
}

void measure_steps(Scale scale) {
  const Index shrink = scale == Scale::tiny ? 4 : 1;
  measure_two_layers({64 / shrink, 1000 / shrink, 100 / shrink, 10});
  measure_training("encoder step", {64 / shrink, 2048 / shrink, 256 / shrink, 64 / shrink}, 12,
                   [](const Sizes& sizes) { return encoder(sizes, 0.5, gpu); });
  measure_training("tiny MLP step", {32, 16, 32, 4}, 7, [](const Sizes& sizes) { return tiny_mlp(sizes, gpu); });
  measure_minilm(scale == Scale::tiny ? 1 : 6, 1, 32 / shrink);
  if (scale == Scale::timed) measure_minilm(6, 32, 128);
}

const Suite steps(measure_steps);

}  // namespace
}  // namespace bench
