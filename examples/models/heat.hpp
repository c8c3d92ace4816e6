#pragma once

// A physics-informed network (Raissi, Perdikaris and Karniadakis, 2019) for the heat in a rod: u_t = u_xx / pi^2 on
// 0 <= x, t <= 1, with cold ends and u = sin(pi x) at first. A point is a row (x, t).

#include <numbers>

#include "sinter/nn.hpp"

namespace examples::heat {

using namespace sinter;

inline constexpr double pi = std::numbers::pi;

auto exact(const auto& points) { return exp(-slice<1>(points, 1, 2)) * sin(pi * slice<1>(points, 0, 1)); }

template <class Device>
auto network(Index width, Device device) {
  return nn::Sequential{nn::Linear(2, width, device), nn::Tanh{}, nn::Linear(width, width, device), nn::Tanh{},
                        nn::Linear(width, 1, device)};
}

/// The partial derivative of f along one coordinate, as a function of the points. Each row depends on its own point
/// alone, so one direction serves them all.
auto derivative(const auto& f, const auto& unit_vector) {
  return [=](const auto& points) { return jvp(f, points, broadcast_to(unit_vector, points.shape())).second; };
}

/// How far u is from obeying the equation at the inner points, and from the known values at those on the edges. `axes`
/// is the identity matrix.
auto loss(const auto& u, const auto& axes, const auto& inner, const auto& edges, const auto& known) {
  const auto along_x = select<0>(axes, 0), along_t = select<0>(axes, 1);
  const Variable u_t = derivative(u, along_t)(track(inner));
  const Variable u_xx = derivative(derivative(u, along_x), along_x)(track(inner));
  return Variable(mean(square(u_t - u_xx / (pi * pi))) + mse_loss(u(track(edges)), known));
}

}  // namespace examples::heat
