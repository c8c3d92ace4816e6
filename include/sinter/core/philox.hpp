#pragma once

// Random bits as a pure function of a seed and a counter, so that any thread of any device can make any of them.

#include <concepts>
#include <cstdint>

#include "sinter/core/attributes.hpp"
#include "sinter/core/math.hpp"

SINTER_STRICT_FLOAT_BEGIN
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
template <std::same_as<float> T>
SINTER_FN float uniform(std::uint32_t word) {
  return static_cast<float>(static_cast<std::int32_t>(word >> 8)) * 0x1p-24f;
}

/// A multiple of 2^-52 in [0, 1).
template <std::same_as<double> T>
SINTER_FN double uniform(std::uint32_t high, std::uint32_t low) {
  return math::from_bits<double>(math::to_bits(1.0) | (std::uint64_t{high} << 20) | (low >> 12)) - 1;
}

// A normal number is the inverse of the normal distribution at a uniform one. The lowest bit gives its sign, and the
// rest the area p between it and its opposite, never 0 or 1. Its size over p is then a smooth function of -log(1 -
// p^2).

/// At most 6.4 from zero.
template <std::same_as<float> T>
SINTER_FN float standard_normal(std::uint32_t word) {
  using math::branch_free::polynomial;
  const float inside = static_cast<float>(static_cast<std::int32_t>(word >> 1)) * 0x1p-31f + 0x1p-32f;
  const float outside = static_cast<float>(static_cast<std::int32_t>(~word >> 1)) * 0x1p-31f + 0x1p-32f;
  const float w = -math::log(outside * inside + outside);
  const float above = polynomial(w, 1.2533143f, 0.45277f, 0.08994508f, 0.011894234f, 0.0010012912f, 2.920923e-05f);
  const float below = polynomial(w, 1.0f, 0.0994615f, 0.032684017f, 0.002287902f, 0.00016965905f, 1.0040343e-06f);
  return math::flip_sign(inside * above / below, math::from_bits<float>(word << 31));
}

/// At most 8.3 from zero.
template <std::same_as<double> T>
SINTER_FN double standard_normal(std::uint32_t high, std::uint32_t low) {
  using math::branch_free::polynomial;
  const double inside = uniform<double>(high, low) + 0x1p-53;
  const double s = math::sqrt(4 - math::log((1 - inside) * (1 + inside))) - 2;
  const double above =
      polynomial(s, 1.253314137315493, 0.9530217496153436, 1.3044028707975222, 0.9980284949468201, 0.6764832131622367,
                 0.4287462201570414, 0.20529605721214875, 0.10586816968614912, 0.04044664065078801,
                 0.016930142636705996, 0.005465450543729332, 0.0007496235055836773, 0.0008425122898045147);
  const double below =
      polynomial(s, 1.0, -0.28679621107369174, 0.8707832227603917, 0.08368919006137313, 0.17454319497595278,
                 0.14761281185504194, -0.0008784772096777836, 0.0432911309019597, -0.002035057775915697,
                 0.0061520821828948595, -0.0005770068168507522, 0.0005923213386629778, 7.300468964253151e-08);
  return math::flip_sign(inside * above / below, math::from_bits<double>(std::uint64_t{low} << 63));
}

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
