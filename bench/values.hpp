#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace bench {

using Index = std::int64_t;

/// Seeded values between -scale and scale. Each with_pytorch.py makes the same.
inline std::vector<float> values(int seed, Index count, float scale = 1) {
  std::vector<float> result(static_cast<std::size_t>(count));
  for (Index i = 0; i < count; ++i) {
    const Index n = i % 65521 + Index{7919} * seed;
    result[static_cast<std::size_t>(i)] = (static_cast<float>(n * n * n % 65521) / 32760 - 1) * scale;
  }
  return result;
}

}  // namespace bench
