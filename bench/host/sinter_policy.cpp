// One update of proximal policy optimisation on one minibatch, with an actor and a critic of two hidden layers each.

#include <memory>
#include <vector>

#include "../models.hpp"
#include "with_sinter.hpp"

namespace bench {
namespace {

/// The sizes are the minibatch, the numbers of a state, the hidden width and the actions.
class PolicyUpdate {
 public:
  explicit PolicyUpdate(const std::vector<Index>& s)
      : actor_(network(5, s, s[3])),
        critic_(network(11, s, 1)),
        states_(input(1, 1, s[0], s[1])),
        actions_(sinter::argmax<1>(input(17, 1, s[0], s[3]))),
        old_log_probs_(input(2, 0.3F, s[0]) - 0.7),
        advantages_(input(3, 1, s[0])),
        returns_(input(4, 1, s[0])) {}

  /// Returns the loss.
  auto step() const {
    using namespace sinter;
    const Tensor advantages = (advantages_ - mean(advantages_)) / (stddev(advantages_) + 1e-8);
    const nn::Categorical policy(actor_(track(states_)));
    const Variable ratio = exp(policy.log_prob(actions_) - old_log_probs_);
    const Variable gain = mean(minimum(ratio * advantages, clamp(ratio, 0.8, 1.2) * advantages));
    const Variable value_error = mse_loss(squeeze<1>(critic_(track(states_))), returns_);
    const Variable loss = 0.5 * value_error - gain - 0.01 * mean(policy.entropy());
    optimizer_.zero_grad();
    loss.backward();
    optimizer_.clip_grad_norm(0.5);
    optimizer_.step();
    return loss.value();
  }

 private:
  using Linear = sinter::nn::Linear<>;
  using Network = sinter::nn::Sequential<Linear, sinter::nn::Tanh, Linear, sinter::nn::Tanh, Linear>;

  static Network network(int seed, const std::vector<Index>& s, Index outputs) {
    const sinter::Host host;
    return Network(seeded_linear(host, seed, s[1], s[2]), {}, seeded_linear(host, seed + 2, s[2], s[2]), {},
                   seeded_linear(host, seed + 4, s[2], outputs));
  }

  Network actor_, critic_;
  sinter::optim::Adam optimizer_{std::vector{actor_, critic_}, {.lr = 2.5e-4}};
  sinter::Tensor<float, 2> states_;
  sinter::Tensor<Index, 1> actions_;
  sinter::Tensor<float, 1> old_log_probs_, advantages_, returns_;
};

}  // namespace

Run sinter_policy_case(const Case& task) {
  return training([sizes = task.sizes](bool /*is_checked*/) { return std::make_shared<PolicyUpdate>(sizes); });
}

}  // namespace bench
