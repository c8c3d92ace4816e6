// Learns to balance a pole on a cart by proximal policy optimisation. The task is in cart_poles.hpp.
//
//   ppo [--cpu | --gpu] [--steps N] [--carts N] [--seed N] [--checkpoint FOLDER]
//
// A step is one rollout and the updates on it. With a folder, each step is saved, and the next run goes on from there.

#include <cmath>
#include <cstdio>
#include <filesystem>
#include <numeric>
#include <string>
#include <tuple>
#include <vector>

#include "cart_poles.hpp"
#include "choose_device.hpp"
#include "plot.hpp"
#include "progress.hpp"
#include "sinter/nn.hpp"
#include "sinter/npy.hpp"
#include "sinter/safetensors.hpp"

using namespace sinter;

constexpr Index horizon = 64, epochs = 4, batches_per_epoch = 8;
constexpr float discount = 0.99F, trace_decay = 0.95F, clip = 0.2F;

/// A small gain in the last layer makes a new policy nearly uniform.
template <class Device>
auto network(Index outputs, double last_gain, Device device) {
  const auto layer = [&](Index in, Index out, double gain) {
    nn::Linear linear(in, out, device);
    nn::init::orthogonal(linear.weight, gain);
    linear.bias.value().assign(0);
    return linear;
  };
  return nn::Sequential{layer(4, 64, std::sqrt(2)), nn::Tanh{}, layer(64, 64, std::sqrt(2)), nn::Tanh{},
                        layer(64, outputs, last_gain)};
}

/// The agent and its carts: all that a checkpoint holds beside the optimizer.
template <class Device>
struct Learner : nn::Module<Learner<Device>> {
  decltype(network(1, 1, Device{})) actor, critic;
  examples::CartPoles<Device> carts;

  Learner(Index cart_count, Device device)
      : actor(network(2, 0.01, device)), critic(network(1, 1, device)), carts(cart_count, device) {}
  void visit(auto& visitor) { visitor("actor", actor), visitor("critic", critic), visitor("carts", carts); }

  // Both record for tracked states, and not for plain ones.
  auto policy(const auto& states) const { return nn::Categorical(actor(states)); }
  auto value(const auto& states) const { return eval(squeeze<1>(critic(states))); }
};

/// Plays all carts for `horizon` moves, and judges each move by generalised advantage estimation.
template <class Device>
auto play(const Learner<Device>& learner) {
  using Vector = Tensor<float, 1, Device>;
  std::vector<Tensor<float, 2, Device>> states;
  std::vector<Tensor<Index, 1, Device>> actions;
  std::vector<Vector> log_probs, values, rewards(horizon), goes_on(horizon), advantages(horizon);
  for (Index t = 0; t < horizon; ++t) {
    states.push_back(clone(learner.carts.state.t()));
    const nn::Categorical policy = learner.policy(states[t]);
    actions.push_back(policy.sample());
    log_probs.push_back(policy.log_prob(actions[t]));
    values.push_back(learner.value(states[t]));
    std::tie(rewards[t], goes_on[t]) = learner.carts.step(actions[t]);
  }

  Vector next_value = learner.value(learner.carts.state.t()), next_advantage = zeros_like(next_value);
  for (Index t = horizon - 1; t >= 0; --t) {
    advantages[t] = rewards[t] + discount * goes_on[t] * (next_value + trace_decay * next_advantage) - values[t];
    next_value = values[t], next_advantage = advantages[t];
  }
  const Vector advantage = concat<0>(advantages);
  return data::TensorDataset(eval(concat<0>(states)), eval(concat<0>(actions)), eval(concat<0>(log_probs)),
                             eval((advantage - mean(advantage)) / (stddev(advantage) + 1e-8)),
                             eval(advantage + concat<0>(values)));
}

/// Makes the better moves likelier, but gains nothing by changing a probability by more than `clip`.
void learn(const auto& learner, const optim::Adam& optimizer, const auto& moves) {
  const data::DataLoader loader(moves, {.batch_size = moves.size() / batches_per_epoch, .shuffle = true});
  for (Index epoch = 0; epoch < epochs; ++epoch) {
    for (const auto& [states, actions, old_log_probs, advantages, returns] : loader) {
      const Variable ratio = exp(learner.policy(track(states)).log_prob(actions) - old_log_probs);
      const Variable gain = mean(minimum(ratio * advantages, clamp(ratio, 1 - clip, 1 + clip) * advantages));
      const Variable loss = 0.5 * mse_loss(learner.value(track(states)), returns) - gain;
      optimizer.zero_grad();
      loss.backward();
      optim::clip_grad_norm(optimizer, 0.5);
      optimizer.step();
    }
  }
}

template <class Device>
void train(Index steps, Index cart_count, const std::filesystem::path& folder, Device device) {
  const Learner learner(cart_count, device);
  const optim::Adam optimizer(learner, {.lr = 3e-3, .eps = 1e-5});
  std::vector<float> lengths;  // after each step, the mean over the carts of their last episodes

  // Two sets of files take turns, and the curve is written last. So a run that is killed leaves the step before whole.
  const auto file = [&](const std::string& name) {
    return folder / (name + std::to_string(lengths.size() % 2) + ".safetensors");
  };
  if (!folder.empty() && !create_directories(folder) && exists(folder / "lengths.npy")) {
    lengths = load_npy<float, 1>(folder / "lengths.npy").to_vector();
    load_state(file("learner"), learner);
    load_state(file("optimizer"), optimizer);  // This also restores the random numbers.
    std::printf("Going on after step %zu.\n", lengths.size());
  }

  for (examples::ProgressBar progress(steps, "episode length", std::ssize(lengths)); !progress.done();) {
    learn(learner, optimizer, play(learner));
    lengths.push_back(mean(learner.carts.last_lengths).item());
    progress.advance(lengths.back());
    if (folder.empty()) continue;
    save_state(file("learner"), learner);
    save_state(file("optimizer"), optimizer);
    save_npy(folder / "lengths.npy", from_vector<float>(lengths, {lengths.size()}));
  }

  std::vector<float> step_numbers(lengths.size());
  std::iota(step_numbers.begin(), step_numbers.end(), 1.0F);
  examples::plot("Learning over the steps", step_numbers, {{"episode length", lengths}});
  std::printf("\nThe carts' last episodes lasted %.1f moves on average, of at most 500. 475 counts as solved.\n",
              lengths.back());
}

int main(int argc, char** argv) {
  return examples::run_on_chosen_device(argc, argv, [](auto device, examples::Arguments arguments) {
    const Index steps = examples::take_number(arguments, "--steps", 50, 1);
    const Index cart_count = examples::take_number(arguments, "--carts", 100, 1);
    manual_seed(examples::take_number(arguments, "--seed", 0, 0));
    const std::string folder = examples::take_option(arguments, "--checkpoint").value_or("");
    if (!arguments.empty())
      throw ValueError("usage: ppo [--cpu | --gpu] [--steps N] [--carts N] [--seed N] [--checkpoint FOLDER]");
    train(steps, cart_count, folder, device);
  });
}
