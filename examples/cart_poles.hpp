#pragma once

// The cart-pole task of Barto, Sutton and Anderson, with the constants of Gymnasium's CartPole-v1.

#include <numbers>
#include <tuple>

#include "sinter/nn.hpp"

namespace examples {

using namespace sinter;

/// Many carts at once, each with a pole to balance. It is a module so that a checkpoint can hold its state.
template <class Device>
struct CartPoles : nn::Module<CartPoles<Device>> {
  using Vector = Tensor<float, 1, Device>;
  static constexpr float longest_episode = 500;

  /// A row for each of position, speed, the pole's angle and its spin, and a column for each cart.
  Tensor<float, 2, Device> state;
  /// The steps of each cart's present episode, and of the last that it finished.
  Vector ages, last_lengths;

  CartPoles(Index count, Device device)
      : state(0.1 * rand<float>({4, count}, device) - 0.05),
        ages(zeros<float>({count}, device)),
        last_lengths(clone(ages)) {}

  /// Pushes each cart left for 0 and right for 1, and starts anew where an episode ends. It returns the rewards, which
  /// are -1 for a fall and otherwise 0, and 1 where the episode goes on.
  std::tuple<Vector, Vector> step(const Tensor<Index, 1, Device>& actions) const {
    constexpr float gravity = 9.8F, mass = 1.1F, pole_mass = 0.1F, half_length = 0.5F, force = 10, seconds = 0.02F;
    constexpr float track_end = 2.4F, fallen_angle = 12 * std::numbers::pi_v<float> / 180;
    constexpr float lever = pole_mass * half_length / mass;
    const auto row = [&](Index i) { return select<0>(state, i); };
    const Vector position = row(0), speed = row(1), angle = row(2), spin = row(3);

    const Vector push = force / mass * (2 * cast<float>(actions) - 1) + lever * square(spin) * sin(angle);
    const Vector turn = (gravity * sin(angle) - push * cos(angle)) / (half_length * 4 / 3 - lever * square(cos(angle)));
    state += seconds * stack<0>(speed, push - lever * turn * cos(angle), spin, turn);
    ages += 1;

    const Tensor fell = abs(position) > track_end || abs(angle) > fallen_angle;
    const Tensor ended = fell || ages >= longest_episode;
    state.assign(where(ended, 0.1 * rand_like(state) - 0.05, state));
    assign(std::tie(last_lengths, ages), where(ended, ages, last_lengths), where(ended, 0, ages));
    return eval(-cast<float>(fell), cast<float>(!ended));
  }

  void visit(auto& visitor) { visitor("state", state), visitor("ages", ages), visitor("last_lengths", last_lengths); }
};

}  // namespace examples
