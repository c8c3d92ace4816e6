// The update of proximal policy optimisation on made-up rollouts: a training program that is mostly its own formulas.

#include <cstdio>

#include "device.hpp"

using namespace sinter;

namespace {

struct Agent : nn::Module<Agent> {
  using Layer = nn::Linear<float, Device>;
  nn::Sequential<Layer, nn::Tanh, Layer, nn::Tanh> body{Layer(8, 64), nn::Tanh(), Layer(64, 64), nn::Tanh()};
  Layer actor{64, 4};
  Layer critic{64, 1};

  auto forward(const auto& states) const {
    const auto hidden = eval(body(states));
    return std::pair{eval(log_softmax(actor(hidden))), eval(squeeze<1>(critic(hidden)))};
  }
  void visit(auto& visitor) { visitor("body", body), visitor("actor", actor), visitor("critic", critic); }
};

}  // namespace

int main() {
  const Device device;
  manual_seed(1);
  const Agent agent;
  optim::Adam optimizer(agent, {.lr = 3e-4});
  for (int rollout = 0; rollout < 3; ++rollout) {
    const Tensor states = randn<float>({256, 8}, device);
    const auto [old_policy, old_values] = agent(states);
    const Tensor actions = argmax<1>(old_policy - log(-log(rand<float>({256, 4}, device))), keepdims);
    const Tensor old_log_probability = squeeze<1>(take_along<1>(old_policy, actions));
    const Tensor returns = select<1>(states, 0) * cast<float>(squeeze<1>(actions));
    const Tensor surprise = returns - old_values;
    const Tensor advantages = (surprise - mean(surprise)) / (stddev(surprise) + 1e-8);
    for (int epoch = 0; epoch < 4; ++epoch) {
      const auto [policy, values] = agent(track(states));
      const Variable ratio = exp(squeeze<1>(take_along<1>(policy, actions)) - old_log_probability);
      const Variable gain = mean(minimum(ratio * advantages, clamp(ratio, 0.8, 1.2) * advantages));
      const Variable entropy = -mean(sum<1>(exp(policy) * policy));
      const Variable loss = 0.5 * mse_loss(values, returns) - gain - 0.01 * entropy;
      optimizer.zero_grad();
      loss.backward();
      optim::clip_grad_norm(agent, 0.5);
      optimizer.step();
      std::printf("loss %.9g\n", loss.item());
    }
  }
}
