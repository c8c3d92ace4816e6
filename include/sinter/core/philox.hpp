#pragma once

// Random bits as a pure function of a seed and a counter, so that any thread of any device can make any of them.

#include <cstdint>
#include <type_traits>

#include "sinter/core/attributes.hpp"
#include "sinter/core/math.hpp"

namespace sinter::detail {

struct Words {
  std::uint32_t word[4];
};

/// Philox4x32 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011), with that many rounds to go.
/// Recursion, because a loop here would keep g++ -O2 from vectorising the caller's.
template <int Rounds = 10>
SINTER_FN Words philox_rounds(std::uint32_t key0, std::uint32_t key1, std::uint32_t a, std::uint32_t b, std::uint32_t c,
                              std::uint32_t d) {
  if constexpr (Rounds == 0) {
    return {{a, b, c, d}};
  } else {
    const std::uint64_t first = std::uint64_t{a} * 0xd2511f53u;
    const std::uint64_t second = std::uint64_t{c} * 0xcd9e8d57u;
    return philox_rounds<Rounds - 1>(
        key0 + 0x9e3779b9u, key1 + 0xbb67ae85u, static_cast<std::uint32_t>(second >> 32) ^ b ^ key0,
        static_cast<std::uint32_t>(second), static_cast<std::uint32_t>(first >> 32) ^ d ^ key1,
        static_cast<std::uint32_t>(first));
  }
}

/// 128 random bits.
SINTER_FN Words philox(std::uint64_t seed, std::uint64_t counter) {
  return philox_rounds(static_cast<std::uint32_t>(seed), static_cast<std::uint32_t>(seed >> 32),
                       static_cast<std::uint32_t>(counter), static_cast<std::uint32_t>(counter >> 32), 0, 0);
}

/// A multiple of 2^-24 in [0, 1).
template <class T>
requires std::is_same_v<T, float> SINTER_FN float uniform(std::uint32_t word) {
  return static_cast<float>(static_cast<std::int32_t>(word >> 8)) * 0x1p-24f;
}

/// A multiple of 2^-52 in [0, 1).
template <class T>
requires std::is_same_v<T, double> SINTER_FN double uniform(std::uint32_t high, std::uint32_t low) {
  return math::from_bits<double>(math::to_bits(1.0) | (std::uint64_t{high} << 20) | (low >> 12)) - 1;
}

template <class T>
requires std::is_same_v<T, float> SINTER_FN float standard_normal(std::uint32_t word) {
  const float radius = math::sqrt(-2 * math::log((static_cast<float>(word >> 16) + 0.5f) * 0x1p-16f));
  return radius * math::cos(static_cast<float>(word & 0xffff) * 0x1p-16f * 6.2831853f);
}

template <class T>
requires std::is_same_v<T, double> SINTER_FN double standard_normal(std::uint32_t high, std::uint32_t low) {
  return math::sqrt(-2 * math::log((high + 0.5) * 0x1p-32)) * math::cos(low * 0x1p-32 * 6.283185307179586);
}

}  // namespace sinter::detail
