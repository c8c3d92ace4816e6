#pragma once

// Two ways to find out whether a GPU works: using it, and asking for the report.

#include <sstream>
#include <string>

#include "cuda/staging.hpp"
#include "sinter/sinter.hpp"

namespace sinter::test {
namespace {

Tensor<float, 2, Cuda> square_of_ones(Cuda gpu) {
  const Tensor x = ones<float>({2, 2}, gpu);
  return matmul(x, x);
}

std::string report() {
  std::ostringstream printed;
  printed << diagnose();
  return printed.str();
}

}  // namespace
}  // namespace sinter::test
