#pragma once

// Inputs and labels from lists of numbers.

#include <vector>

#include "sinter/sinter.hpp"
#include "support/test.hpp"

namespace sinter::test {

using Doubles = Tensor<double, 2, Device>;

inline Doubles column(const Values& list) { return from_vector<double>(list, {list.size(), 1}, device); }
inline Tensor<Index, 1, Device> labels(const std::vector<Index>& list) {
  return from_vector<Index>(list, {list.size()}, device);
}

}  // namespace sinter::test
