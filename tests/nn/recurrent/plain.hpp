#pragma once

// LSTM and GRU as plain loops in double, from their definitions.

#include <array>
#include <cmath>
#include <vector>

#include "support/test.hpp"

namespace sinter::test::recurrent {

struct Problem {
  Index batch;
  Index steps;
  Index width;
  Index hidden;
  Index layers = 1;
  Index directions = 1;
};

/// Outputs, h and c; or x, h and c. A GRU's c is empty.
using Triple = std::array<Values, 3>;

inline double element(const Values& values, Index i) { return values[static_cast<std::size_t>(i)]; }

/// weight @ x + bias.
inline Values affine(const Values& weight, const Values& bias, const double* x, Index width) {
  Values result = bias;
  Index next = 0;
  for (double& sum : result) {
    for (Index k = 0; k < width; ++k) sum += element(weight, next++) * x[k];
  }
  return result;
}

/// `c` is null for a GRU.
inline void plain_step(const Values& of_x, const Values& of_h, double* h, double* c, Index hidden) {
  for (Index j = 0; j < hidden; ++j) {
    const auto sum = [&](Index gate) { return element(of_x, gate * hidden + j) + element(of_h, gate * hidden + j); };
    const auto gate = [&](Index number) { return 1 / (1 + std::exp(-sum(number))); };
    if (c != nullptr) {
      c[j] = gate(1) * c[j] + gate(0) * std::tanh(sum(2));
      h[j] = gate(3) * std::tanh(c[j]);
    } else {
      const double candidate = std::tanh(element(of_x, 2 * hidden + j) + gate(0) * element(of_h, 2 * hidden + j));
      h[j] = (1 - gate(1)) * candidate + gate(1) * h[j];
    }
  }
}

/// `parameters` are in the order of PyTorch's state_dict.
inline Triple plain_run(const Problem& problem, const std::vector<Values>& parameters, Triple data,
                        const Sizes& lengths) {
  auto& [x, h, c] = data;
  const Index hidden = problem.hidden;
  const Index out = problem.directions * hidden;
  for (Index layer = 0; layer < problem.layers; ++layer) {
    const Index width = layer == 0 ? problem.width : out;
    Values y(static_cast<std::size_t>(problem.batch * problem.steps * out), 0);
    for (Index line = 0; line < problem.directions * problem.batch; ++line) {
      const Index direction = line / problem.batch;
      const Index row = line % problem.batch;
      const Values* own = parameters.data() + 4 * (layer * problem.directions + direction);
      const Index state = (layer * problem.directions * problem.batch + line) * hidden;
      const Index length = lengths[static_cast<std::size_t>(row)];
      for (Index step = 0; step < length; ++step) {
        const Index place = row * problem.steps + (direction == 0 ? step : length - 1 - step);
        plain_step(affine(own[0], own[2], x.data() + place * width, width),
                   affine(own[1], own[3], h.data() + state, hidden), h.data() + state,
                   c.empty() ? nullptr : c.data() + state, hidden);
        for (Index j = 0; j < hidden; ++j) y.data()[place * out + direction * hidden + j] = element(h, state + j);
      }
    }
    x = y;
  }
  return data;
}

}  // namespace sinter::test::recurrent
