// Division and bit operations of integers, against plain loops.

#include <cstdint>
#include <limits>
#include <random>
#include <vector>

#include "sinter/sinter.hpp"
#include "support/test.hpp"

namespace sinter::test::integers {
namespace {

/// The ends of T's range, small numbers of both signs, and random ones of every length.
template <class T>
std::vector<T> awkward_numbers() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> numbers{Limits::lowest(), static_cast<T>(Limits::lowest() + 1), Limits::max()};
  for (int small = -7; small <= 7; ++small) numbers.push_back(static_cast<T>(small));
  std::mt19937_64 engine(1);
  for (int shift = 0; shift < 64; shift += 3) numbers.push_back(static_cast<T>(static_cast<Index>(engine()) >> shift));
  return numbers;
}

TEST_CASE_TEMPLATE("a quotient rounds down, and no pair of integers traps", T, std::int64_t, std::int8_t,
                   std::uint8_t) {
  const std::vector<T> numbers = awkward_numbers<T>();
  const Tensor b = from_vector<T>(numbers, {numbers.size()}, device);
  const Tensor a = unsqueeze<1>(b);
  std::vector<T> quotients;
  std::vector<T> remainders;
  for (const __int128_t x : numbers) {    // NOLINT(bugprone-signed-char-misuse)
    for (const __int128_t y : numbers) {  // NOLINT(bugprone-signed-char-misuse)
      const __int128_t rest = y == 0 ? 0 : (x % y + y) % y;
      quotients.push_back(static_cast<T>(y == 0 ? 0 : (x - rest) / y));
      remainders.push_back(static_cast<T>(rest));
    }
  }
  CHECK(floor_divide(a, b).to_vector() == quotients);
  CHECK(remainder(a, b).to_vector() == remainders);
  check_throws<ValueError>([&] { floor_divide(a, 0); }, {"floor_divide", "divided by 0"});
  check_throws<ValueError>([&] { remainder(a, 0); }, {"remainder", "divided by 0"});
}

TEST_CASE("integers keep their values when rounded, and have signs") {
  constexpr std::int32_t lowest = std::numeric_limits<std::int32_t>::lowest();
  const Tensor x = from_vector<std::int32_t>({lowest, -3, 0, 16777217}, {4}, device);
  check_equal(ceil(round(trunc(x))), {lowest, -3, 0, 16777217});
  check_equal(where(isinf(x), 9, sign(x)), {-1, -1, 0, 1});
  check_equal(floor_divide(x, -1), {lowest, 3, 0, -16777217});
  check_equal(sign(from_vector<std::uint8_t>({0, 200}, {2}, device)), {0, 1});
}

TEST_CASE_TEMPLATE("bit operations", T, std::int64_t, std::uint8_t) {
  const std::vector<T> numbers = awkward_numbers<T>();
  const Tensor b = from_vector<T>(numbers, {numbers.size()}, device);
  const Tensor a = unsqueeze<1>(b);
  // A mask such as ~5 is a negative int, which wraps to the tensor's type.
  const auto formula = [](const auto& x, const auto& y) { return ((x & ~5) | (~x & y)) ^ y; };
  std::vector<T> expected;
  for (const T x : numbers) {
    for (const T y : numbers) expected.push_back(static_cast<T>(formula(x, y)));
  }
  CHECK(formula(a, b).to_vector() == expected);
}

TEST_CASE("on bool, bit operations are logic") {
  const Tensor a = from_vector<bool>({0, 0, 1, 1}, {4}, device);
  const Tensor b = from_vector<bool>({0, 1, 0, 1}, {4}, device);
  static_assert(std::same_as<decltype(eval(~a & true)), Tensor<bool, 1, Device>>);
  check_equal(~a & b, {0, 1, 0, 0});
  check_equal(a | b, {0, 1, 1, 1});
  check_equal(sign(a) ^ b, {0, 1, 1, 0});
}

}  // namespace
}  // namespace sinter::test::integers
