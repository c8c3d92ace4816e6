#pragma once

#include <sinter/sinter.hpp>

#include "cases.hpp"

namespace bench {

inline constexpr sinter::Cuda gpu{};

template <int Rank>
using Floats = sinter::Tensor<float, Rank, sinter::Cuda>;

template <class... Extents>
Floats<sizeof...(Extents)> input(int seed, Extents... extents) {
  return sinter::from_vector<float>(values(seed, (sinter::Index{1} * ... * extents)), {extents...}, gpu);
}

/// The names of the contenders that the scripts look for.
inline constexpr const char* fused = "Sinter";
inline constexpr const char* stepwise = "one at a time";

}  // namespace bench
