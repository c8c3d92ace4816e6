#pragma once

#include "../operands.hpp"
#include "cases.hpp"

namespace bench {

inline constexpr sinter::Cuda gpu{};

template <int Rank>
using Floats = sinter::Tensor<float, Rank, sinter::Cuda>;

template <class... Extents>
Floats<sizeof...(Extents)> input(int seed, Extents... extents) {
  return seeded(gpu, seed, 1, extents...);
}

/// The names of the contenders that the scripts look for.
inline constexpr const char* fused_name = "Sinter";
inline constexpr const char* stepwise_name = "one at a time";

}  // namespace bench
