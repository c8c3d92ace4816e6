// The cases that run a whole network.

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

/// The result is the losses of the first steps without dropout, whose masks differ between libraries.
template <class Make>
Run training(const std::vector<Index>& sizes, Make make) {
  using Trained = Training<decltype(make(0.0)), Host>;
  const auto timed = std::make_shared<Trained>(sizes, make(0.5), Host{});
  return {timing([timed] { timed->step(); }), [=] { return Trained(sizes, make(0.0), Host{}).next_losses(4); }};
}

Run minilm(Index sentences, Index tokens) {
  const auto model = std::make_shared<MiniLm<Host>>(6, sentences, tokens, Host{});
  return {timing([=] { model->encode(); }), [=] { return model->encode().to_vector(); }};
}

}  // namespace

Run sinter_network_case(const Case& task, bool is_stepwise) {
  const std::vector<Index>& s = task.sizes;
  if (task.name == "two-layer step") return is_stepwise ? two_layer_step(s, stepwise) : two_layer_step(s, fused);
  if (is_stepwise) return {};
  if (task.name == "encoder step") return training(s, [s](double dropout) { return encoder(s, dropout, Host{}); });
  if (task.name == "tiny MLP step") return training(s, [s](double /*dropout*/) { return tiny_mlp(s, Host{}); });
  return task.name == "MiniLM" ? minilm(s[0], s[1]) : Run{};
}

}  // namespace bench
