// The scalar building blocks of kernels: maths functions, 16-bit floats and random numbers.

#include "sinter/core/math.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "reference/ulps.hpp"
#include "sinter/core/float16.hpp"
#include "sinter/core/philox.hpp"
#include "sinter/host/isa.hpp"
#include "support/test.hpp"

namespace sinter::test {
namespace {

namespace math = detail::math;
using detail::host::Isa;

/// Zeros, infinities, NaNs, the ends of the ranges, and where exp overflows and underflows, each with both signs.
template <class T>
Block<T> special_values() {
  using Limits = std::numeric_limits<T>;
  const T overflow = std::log(Limits::max());
  const T underflow = std::log(Limits::denorm_min());
  const T edges[] = {0,
                     Limits::denorm_min(),
                     Limits::min(),
                     Limits::epsilon(),
                     0.5,
                     1,
                     2,
                     3,
                     1 / Limits::epsilon(),
                     overflow,
                     overflow + 1,
                     underflow,
                     underflow - 1,
                     Limits::max(),
                     Limits::infinity(),
                     Limits::quiet_NaN()};
  Block<T> block{};
  int count = 0;
  for (const T edge : edges) {
    for (const T near : {edge, std::nextafter(edge, T{0}), std::nextafter(edge, Limits::infinity())}) {
      block[count++] = near;
      block[count++] = -near;
    }
  }
  return block;
}

/// The same number with the same sign, or both NaN.
bool identical(long double a, long double b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

template <class T>
void check_function(const Function<T>& function) {
  INFO(std::string(function.name));
  const Block<T> in = special_values<T>();
  Worst worst = worst_of_sample(function, 24);
  measure(function, in, worst);
  CHECK_MESSAGE(worst.error <= function.bound, "at ", worst.input);

  Block<T> out;
  function.evaluate(in, out);
  for (int i = 0; i < block_size; ++i) {
    if (in[i] != 0 && std::isfinite(in[i])) continue;
    if (!identical(out[i], static_cast<T>(function.reference(in[i])))) FAIL_CHECK(in[i], " gives ", out[i]);
  }
}

template <class T>
void check_function(const FunctionOfTwo<T>& function) {
  INFO(std::string(function.name));
  const Worst worst = worst_of_sample(function, 24);
  CHECK_MESSAGE(worst.error <= function.bound, "at ", worst.input);

  constexpr int special_count = 96;
  const Block<T> a = special_values<T>();
  Block<T> b;
  Block<T> out;
  for (int j = 0; j < special_count; ++j) {
    b.fill(a[j]);
    function.evaluate(a, b, out);
    for (int i = 0; i < special_count; ++i) {
      const auto expected = function.reference(a[i], b[i]);
      const bool is_exact = expected == 0 || !std::isfinite(expected);
      if (is_exact ? identical(out[i], expected) : ulps(out[i], expected, function.least_scale) <= function.bound)
        continue;
      FAIL_CHECK(a[i], " and ", b[i], " give ", out[i]);
    }
  }
}

TEST_CASE_TEMPLATE("each function keeps its error bound and C's special values on every instruction set", T, float,
                   double) {
  for (const Isa isa : {Isa::baseline, Isa::avx2, Isa::avx512}) {
    if (detail::host::force_isa(isa) != isa) continue;
    CAPTURE(static_cast<int>(isa));
    for (const Function<T>& function : own_functions<T>()) check_function(function);
    for (const FunctionOfTwo<T>& function : own_functions_of_two<T>()) check_function(function);
  }
}

SINTER_FN float sin_as_on_a_gpu(float x) {
  const auto angle = math::branch_free::reduced_in_fixed_point(math::abs(x));
  return math::flip_sign(math::branch_free::sin_in_quadrant(angle.rest, angle.quadrant), x) + (x - x);
}

TEST_CASE("a GPU's reduction of angles keeps the same bound") {
  const Function<float> sine{"sin", vectorised<float, sin_as_on_a_gpu>, [](double x) { return std::sin(x); }, 2.5};
  CHECK_LE(worst_of_sample(sine, 24).error, sine.bound);
}

TEST_CASE("bounded functions stay within their bounds where they flatten") {
  int outside = 0;
  for (std::uint32_t bits = math::to_bits(3.0f); bits < math::to_bits(20.0f); bits += 101) {
    const auto x = math::from_bits<float>(bits);
    outside += math::tanh(x) > 1 || math::erf(x) > 1 || math::sigmoid(x) > 1 || math::normal_cdf(-x) < 0;
  }
  CHECK_EQ(outside, 0);
}

TEST_CASE("square roots and powers are exact where the result is a float") {
  int wrong = 0;
  for (int i = 1; i <= 4096; ++i) {
    const auto root = static_cast<float>(i);
    wrong += math::sqrt(root * root) != root || math::pow(-root, 2.0f) != root * root ||
             math::pow(root * root, 0.5f) != root;
  }
  CHECK_EQ(wrong, 0);
}

TEST_CASE_TEMPLATE("powers of two and of ten have whole logarithms on every instruction set", T, float, double) {
  using Limits = std::numeric_limits<T>;
  const auto check_powers = [](auto logarithm, long double base, int lowest, int highest) {
    Block<T> in;
    Block<T> out;
    for (int first = lowest; first <= highest; first += block_size) {
      for (int i = 0; i < block_size; ++i) in[i] = static_cast<T>(std::pow(base, std::min(first + i, highest)));
      logarithm(in, out);
      for (int i = 0; i < block_size; ++i) {
        if (out[i] != static_cast<T>(std::min(first + i, highest))) FAIL(in[i], " gives ", out[i]);
      }
    }
  };
  for (const Isa isa : {Isa::baseline, Isa::avx2, Isa::avx512}) {
    if (detail::host::force_isa(isa) != isa) continue;
    check_powers(vectorised<T, math::log2>, 2, Limits::min_exponent - Limits::digits, Limits::max_exponent - 1);
    check_powers(vectorised<T, math::log10>, 10, Limits::min_exponent10, Limits::max_exponent10);
  }
}

TEST_CASE("pow follows C for every pair of special values") {
  CHECK_LE(worst_of_pow(20000).error, pow_bound);
  const Block<float> special = special_values<float>();
  for (int i = 0; i < 100; ++i) {
    for (int j = 0; j < 100; ++j) {
      const float actual = math::pow(special[i], special[j]);
      const double expected = std::pow(double{special[i]}, double{special[j]});
      if (ulps(actual, expected) <= pow_bound && (std::isnan(actual) || std::signbit(actual) == std::signbit(expected)))
        continue;
      FAIL_CHECK("pow(", special[i], ", ", special[j], ") gives ", actual);
    }
  }
}

TEST_CASE_TEMPLATE("maximum and minimum return NaN from either side", T, float, double) {
  const T nan = math::quiet_nan<T>();
  for (const T x : {math::lowest<T>(), T{-1}, T{0}, math::highest<T>(), nan}) {
    CHECK(std::isnan(math::maximum(x, nan)));
    CHECK(std::isnan(math::maximum(nan, x)));
    CHECK(std::isnan(math::minimum(x, nan)));
    CHECK(std::isnan(math::minimum(nan, x)));
  }
  CHECK_EQ(math::lowest<T>(), -inf);
  CHECK_FALSE(math::isfinite(math::highest<T>()));
  CHECK_FALSE(math::isfinite(nan));
  CHECK(math::isfinite(std::numeric_limits<T>::max()));
}

TEST_CASE_TEMPLATE("exact operations work on every computed type", T, float, double, std::int32_t, std::int64_t,
                   std::int8_t, std::uint8_t, bool) {
  const T low = math::lowest<T>();
  const T high = math::highest<T>();
  CHECK_LE(low, std::numeric_limits<T>::lowest());
  CHECK_GE(high, std::numeric_limits<T>::max());
  CHECK_EQ(math::select(true, low, high), low);
  CHECK_EQ(math::select(false, low, high), high);
  CHECK_EQ(math::maximum(low, high), high);
  CHECK_EQ(math::maximum(high, low), high);
  CHECK_EQ(math::minimum(low, high), low);
  CHECK_EQ(math::minimum(high, low), low);
  CHECK_EQ(math::abs(low), std::is_integral_v<T> ? low : high);
  CHECK_EQ(math::floor(high), high);
  CHECK_FALSE(math::isnan(high));
}

template <class H>
constexpr int fraction_bits = std::is_same_v<H, float16> ? 10 : 7;
template <class H>
constexpr int infinity_bits = 0x7fff >> fraction_bits<H> << fraction_bits<H>;

/// What the bits of a positive 16-bit float mean, with infinity as the next power of two.
template <class H>
double meaning(int bits) {
  constexpr int unit = 1 << fraction_bits<H>;
  constexpr int bias = infinity_bits<H> / unit / 2;
  const int exponent = bits / unit;
  return std::ldexp(bits % unit + (exponent > 0 ? unit : 0), std::max(exponent, 1) - bias - fraction_bits<H>);
}

/// Whether the value of `bits`, the tie above it and the two neighbours of that tie all round as they should.
template <class H, class From>
bool rounds_to_nearest_even(int bits) {
  const auto gives = [](From x, int expected) {
    return H(x).bits() == expected && H(-x).bits() == (expected | 0x8000);
  };
  const auto tie = static_cast<From>((meaning<H>(bits) + meaning<H>(bits + 1)) / 2);
  return gives(static_cast<From>(meaning<H>(bits)), bits) && gives(std::nextafter(tie, From{0}), bits) &&
         gives(tie, bits + bits % 2) && gives(std::nextafter(tie, math::infinity<From>()), bits + 1);
}

TEST_CASE_TEMPLATE("every 16-bit float converts exactly, and every tie goes to the even side", H, float16, bfloat16) {
  static_assert(sizeof(H) == 2 && std::is_trivial_v<H>);
  const auto decoded = [](int bits) -> float { return H::from_bits(static_cast<std::uint16_t>(bits)); };
  for (int bits = 0; bits < infinity_bits<H>; ++bits) {
    const bool decodes =
        identical(decoded(bits), meaning<H>(bits)) && identical(decoded(bits | 0x8000), -meaning<H>(bits));
    if (!decodes || !rounds_to_nearest_even<H, float>(bits) || !rounds_to_nearest_even<H, double>(bits))
      FAIL("bits ", bits);
  }
  CHECK_EQ(decoded(infinity_bits<H>), inf);
  CHECK_EQ(decoded(infinity_bits<H> | 0x8000), -inf);
  for (int bits = infinity_bits<H> + 1; bits < 0x8000; ++bits) CHECK(std::isnan(decoded(bits)));
  for (const std::uint32_t nan : {0x7f800001u, 0x7fc00000u, 0x7fffffffu, 0xff800001u, 0xffffffffu}) {
    CHECK(std::isnan(float{H(math::from_bits<float>(nan))}));
  }
  CHECK(std::isnan(float{H(not_a_number)}));
  for (const double huge : {3.4e38, 1e300, inf}) CHECK_EQ(H(huge).bits(), infinity_bits<H>);
  CHECK_EQ(H(-1e-300).bits(), 0x8000);
}

TEST_CASE("integers are rounded to 16-bit floats once") {
  const float16 few[] = {1, 2.5, true, std::uint8_t{255}, 2049, 2051};
  CHECK_EQ(difference({few, few + 6}, {1, 2.5, 1, 255, 2048, 2052}, 0), "");
  CHECK_EQ(float{bfloat16((1 << 30) + (1 << 22) + 1)}, 0x1.02p30f);
  const std::int64_t tie = (std::int64_t{1} << 62) + (std::int64_t{1} << 54);
  CHECK_EQ(float{bfloat16(tie)}, 0x1p62f);
  CHECK_EQ(float{bfloat16(tie + 1)}, 0x1.02p62f);
  CHECK_EQ(float{bfloat16(-tie - 1)}, -0x1.02p62f);
  CHECK_EQ(float{bfloat16(-tie + 1)}, -0x1p62f);
  CHECK_EQ(float{bfloat16(std::numeric_limits<std::uint64_t>::max())}, 0x1p64f);
}

TEST_CASE("Philox gives the known answers that its authors publish with Random123") {
  using Four = std::array<std::uint32_t, 4>;
  const auto four = [](detail::Words words) { return std::to_array(words.word); };
  CHECK(four(detail::philox(0, 0)) == Four{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(four(detail::philox_rounds(~0u, ~0u, ~0u, ~0u, ~0u, ~0u)) ==
        Four{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
  CHECK(four(detail::philox_rounds(0xa4093822, 0x299f31d0, 0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344)) ==
        Four{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
  CHECK(four(detail::philox(0x200000001, 0x400000003)) == four(detail::philox_rounds(1, 2, 3, 4, 0, 0)));
}

TEST_CASE("uniform numbers reach 0 but not 1") {
  CHECK_EQ(detail::uniform<float>(0), 0);
  CHECK_EQ(detail::uniform<float>(1u << 31), 0.5f);
  CHECK_EQ(detail::uniform<float>(~0u), 1 - 0x1p-24f);
  CHECK_EQ(detail::uniform<double>(0, 0), 0);
  CHECK_EQ(detail::uniform<double>(1u << 31, 1u << 31), 0.5 + 0x1p-33);
  CHECK_EQ(detail::uniform<double>(~0u, ~0u), 1 - 0x1p-52);
}

/// How far z is from the point beyond which, on both sides together, the normal density has that area.
double distance_from_quantile(double z, double area) {
  const long double density = std::exp(-0.5L * z * z) * 0.7978845608028654L;
  return static_cast<double>(std::abs(std::erfc(z / std::sqrt(2.0L)) - area) / density);
}

TEST_CASE("normal numbers are the quantiles of their words, out to the last one") {
  Worst narrow;
  Worst wide;
  for (std::uint64_t i = 0; i < 20000; ++i) {
    const detail::Words words = detail::philox(7, i);
    const std::uint64_t random = (std::uint64_t{words.word[0]} << 32) | words.word[1];
    const std::uint64_t bits = (i % 2 == 0 ? random : ~(random >> (i / 2 % 64))) & ~std::uint64_t{0x100000001};
    const auto high = static_cast<std::uint32_t>(bits >> 32);
    const auto low = static_cast<std::uint32_t>(bits);
    const float single = detail::standard_normal<float>(high);
    const double twofold = detail::standard_normal<double>(high, low);
    narrow.consider(distance_from_quantile(single, ((~high >> 1) + 0.5) * 0x1p-31), single);
    wide.consider(distance_from_quantile(twofold, (static_cast<double>(~bits >> 12) + 0.5) * 0x1p-52), twofold);
    if (detail::standard_normal<float>(high | 1) != -single ||
        detail::standard_normal<double>(high, low | 1) != -twofold)
      FAIL("the lowest bit is not the sign of ", bits);
  }
  CHECK_LT(narrow.error, 3e-6);
  CHECK_LT(wide.error, 1e-12);
}

}  // namespace
}  // namespace sinter::test
