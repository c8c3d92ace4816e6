// One training step of the physics-informed network of the heat example.

#include <memory>
#include <vector>

#include "../../examples/models/heat.hpp"
#include "../models.hpp"
#include "with_sinter.hpp"

namespace bench {
namespace {

/// The sizes are the inner points, the points on the edges and the hidden width.
class PhysicsStep {
 public:
  explicit PhysicsStep(const std::vector<Index>& s)
      : u_(layer(5, 2, s[2]), {}, layer(7, s[2], s[2]), {}, layer(9, s[2], 1)),
        inner_(input(1, 1, s[0], 2)),
        edges_(input(2, 1, s[1], 2)),
        known_(input(3, 1, s[1], 1)) {}

  /// Returns the loss.
  auto step() const {
    const sinter::Variable loss = examples::heat::loss(u_, axes_, inner_, edges_, known_);
    optimizer_.zero_grad();
    loss.backward();
    optimizer_.step();
    return loss.value();
  }

 private:
  static sinter::nn::Linear<> layer(int seed, Index inputs, Index outputs) {
    return seeded_linear(sinter::Host{}, seed, inputs, outputs);
  }

  decltype(examples::heat::network(1, sinter::Host{})) u_;
  sinter::optim::Adam optimizer_{u_};
  sinter::Tensor<float, 2> axes_ = sinter::eye<float>(2);
  sinter::Tensor<float, 2> inner_, edges_, known_;
};

}  // namespace

/// The result is the losses of the first steps.
Run sinter_physics_case(const Case& task) {
  const auto timed = std::make_shared<PhysicsStep>(task.sizes);
  return {timing([timed] { timed->step(); }), [sizes = task.sizes] {
            const PhysicsStep training(sizes);
            std::vector<float> losses(4);
            for (float& loss : losses) loss = training.step().item();
            return losses;
          }};
}

}  // namespace bench
