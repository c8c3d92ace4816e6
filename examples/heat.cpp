// Solves the heat equation with a network that is trained on the equation itself. The model is in models/heat.hpp.
//
//   heat [--cpu | --gpu] [--steps N]

#include "models/heat.hpp"

#include <cmath>
#include <cstdio>

#include "choose_device.hpp"
#include "plot.hpp"
#include "progress.hpp"

using namespace sinter;
namespace heat = examples::heat;

constexpr Index inner_count = 256, edge_count = 32, grid_side = 101;

/// Random points at the start, and at each end of the rod.
template <class Device>
Tensor<float, 2, Device> edge_points(Device device) {
  const Tensor points = rand<float>({3, edge_count, 2}, device);
  select<1>(select<0>(points, 0), 1).assign(0);
  select<1>(select<0>(points, 1), 0).assign(0);
  select<1>(select<0>(points, 2), 0).assign(1);
  return reshape(points, {-1, 2});
}

template <class Device>
void solve(Index steps, Device device) {
  manual_seed(0);
  const auto u = heat::network(32, device);
  optim::Adam optimizer(u);
  const Tensor axes = eye<float>(2, device);
  for (examples::ProgressBar progress(steps); !progress.done();) {
    const Tensor inner = rand<float>({inner_count, 2}, device), edges = edge_points(device);
    const Variable loss = heat::loss(u, axes, inner, edges, eval(heat::exact(edges)));
    optimizer.zero_grad();
    loss.backward();
    optimizer.set_lr(1e-2 * std::pow(1e-2, progress.fraction()));
    optimizer.step();
    progress.advance(loss);
  }

  // [time, place, 2]. Within the edges, the network has never been told a temperature.
  const Tensor marks = linspace<float>(0, 1, grid_side, device);
  const Tensor places = broadcast_to(marks, {grid_side, grid_side});
  const Tensor grid = stack<2>(places, places.t());
  const Tensor points = reshape(grid, {-1, 2}), at_the_end = select<0>(grid, -1);
  examples::plot("The rod's temperature at t = 1", marks.to_vector(),
                 {{"network", u(at_the_end).to_vector()}, {"exact", heat::exact(at_the_end).to_vector()}});
  std::printf("\nLargest difference from the exact solution, on %zu x %zu points: %.4f\n", std::size_t{grid_side},
              std::size_t{grid_side}, max(abs(u(points) - heat::exact(points))).item());
}

int main(int argc, char** argv) {
  return examples::run_on_chosen_device(argc, argv, [](auto device, const examples::Arguments& arguments) {
    solve(examples::step_count(arguments, 5000), device);
  });
}
