// The cases that run a whole network, or a backward pass.

#include <memory>

#include "../models.hpp"
#include "with_sinter.hpp"

namespace bench {
namespace {

using sinter::Host;

template <class Done>
Run two_layer_step(const std::vector<Index>& sizes, Done done) {
  const TwoLayers network(sizes, Host{});
  return {timing([=] { network.step(done); }), [=] {
            for (int turn = 0; turn < 20; ++turn) network.step(done);
            return network.loss.to_vector();
          }};
}

/// The steps that are compared have no dropout, whose masks differ between libraries.
template <class Make>
Run fitting(const std::vector<Index>& sizes, Make make) {
  return training([=](bool is_checked) {
    return std::make_shared<Training<decltype(make(0.0)), Host>>(sizes, make(is_checked ? 0 : 0.5), Host{});
  });
}

/// Three layers, with tanh between them.
Run policy(const std::vector<Index>& s) {
  using namespace sinter;
  const Tensor x = input(1, 1, s[0], s[1]);
  const Tensor w1 = input(2, 0.3F, s[2], s[1]), w2 = input(4, 0.3F, s[2], s[2]), w3 = input(6, 0.3F, s[3], s[2]);
  const Tensor b1 = input(3, 1, s[2]), b2 = input(5, 1, s[2]), b3 = input(7, 1, s[3]);
  return assigning([=] { return linear(tanh(linear(tanh(linear(x, w1, b1)), w2, b2)), w3, b3); });
}

Run minilm(Index sentences, Index tokens) {
  const auto model = std::make_shared<MiniLm<Host>>(6, sentences, tokens, Host{});
  return {timing([=] { model->encode(); }), [=] { return model->encode().to_vector(); }};
}

/// Only the backward pass is on the clock. The result is the gradient of the keys.
Run attention_backward(const std::vector<Index>& s) {
  using namespace sinter;
  const auto heads = [&](int seed) { return input(seed, 1, s[0], s[1], s[2], s[3]); };
  const Variable q = parameter(heads(1)), k = parameter(heads(2)), v = parameter(heads(3));
  const auto seconds_for = [=, cotangent = heads(4)](Index steps) {
    double seconds = 0;
    for (Index step = 0; step < steps; ++step) {
      for (const auto& leaf : {q, k, v}) detail::trainable_of(leaf)->clear_gradient();
      seconds += timing([loss = eval(sum(attention(q, k, v) * cotangent))] { loss.backward(); })(1);
    }
    return seconds;
  };
  return {seconds_for, [=] { return seconds_for(1), k.grad().to_vector(); }};
}

/// The result is the gradient of the recurrent weight.
template <class Module>
Run recurrent_passes(const std::vector<Index>& s) {
  using namespace sinter;
  const Module module(s[2], s[2]);
  int seed = 2;
  nn::for_each_parameter(module, [&](const std::string& /*name*/, const auto& weight) {
    weight.value().assign(reshape(input(seed++, 0.1F, weight.numel()), weight.shape()));
  });
  const auto step = [=, x = input(1, 1, s[0], s[1], s[2])] {
    module.zero_grad();
    Variable(mean(square(std::get<0>(module(track(x)))))).backward();
  };
  return {timing(step), [=] { return step(), module.weight_hh[0].grad().to_vector(); }};
}

}  // namespace

Run sinter_network_case(const Case& task, bool is_stepwise) {
  const std::vector<Index>& s = task.sizes;
  if (task.name == "two-layer step") return is_stepwise ? two_layer_step(s, stepwise) : two_layer_step(s, fused);
  if (is_stepwise) return {};
  if (task.name == "policy") return policy(s);
  if (task.name == "attention backward") return attention_backward(s);
  if (task.name.starts_with("LSTM")) return recurrent_passes<sinter::nn::LSTM<>>(s);
  if (task.name.starts_with("GRU")) return recurrent_passes<sinter::nn::GRU<>>(s);
  if (task.name == "encoder step") return fitting(s, [s](double dropout) { return encoder(s, dropout, Host{}); });
  if (task.name == "tiny MLP step") return fitting(s, [s](double /*dropout*/) { return tiny_mlp(s, Host{}); });
  if (task.name == "PPO update") return sinter_policy_case(task);
  if (task.name == "physics step") return sinter_physics_case(task);
  return task.name == "MiniLM" ? minilm(s[0], s[1]) : Run{};
}

}  // namespace bench
