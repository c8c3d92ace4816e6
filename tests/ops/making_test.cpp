// Tensors that are made from a few numbers, or at random. The lists of values are PyTorch's.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <numeric>
#include <random>
#include <vector>

#include "sinter/sinter.hpp"
#include "support/test.hpp"

namespace sinter::test::making {
namespace {

using Integers = std::vector<Index>;

TEST_CASE("a tensor like another has its type, shape and device") {
  const Tensor x = zeros<float16>({2, 3}, device);
  static_assert(std::same_as<decltype(ones_like(x.t() + 1)), Tensor<float16, 2, Device>>);
  CHECK(sizes(ones_like(x.t() + 1)) == Sizes{3, 2});
  check_equal(ones_like(x), Values(6, 1));
  check_equal(full_like(x, -2.5), Values(6, -2.5));
  check_throws<ValueError>([] { full_like(empty<std::uint8_t>({1}, device), 256); }, {"full_like", "256", "uint8_t"});

  manual_seed(5);
  const Values uniform = values(rand<float16>({2, 3}, device));
  const Values normal = values(randn<float16>({2, 3}, device));
  manual_seed(5);
  check_equal(rand_like(x), uniform);
  check_equal(randn_like(x), normal);
}

TEST_CASE("eye") {
  check_equal(eye<bfloat16>(3, device), {1, 0, 0, 0, 1, 0, 0, 0, 1});
  CHECK(sizes(eye<bfloat16>(0, device)) == Sizes{0, 0});
  Values expected(70 * 70, 0);
  for (int i = 0; i < 70; ++i) expected[i * 71] = 1;
  check_equal(eye<bool>(70, device), expected);
  check_throws<ShapeError>([] { eye<bool>(-1, device); }, {"eye", "negative"});
}

TEST_CASE("arange of fractions") {
  check_equal(arange<float>(1, 2.5, 0.5, device), {1, 1.5, 2});
  check_equal(arange<float>(1, -1, -0.75, device), {1, 0.25, -0.5});
  check_equal(arange<float>(2, 5, device), {2, 3, 4});
  check_equal(arange<float>(3, 3, -1, device), {});
  check_equal(arange<double>(1, 1.3, 0.1, device), {1, 1.1, 1.2, 1.3});
  check_equal(arange<float16>(2047, 2052, device), {2047, 2048, 2048, 2050, 2052});

  Values expected;
  for (int i = 0; i < 50000; ++i) expected.push_back(static_cast<float>(i * 0.1));
  check_equal(arange<float>(0, 5000, 0.1, device), expected);

  check_throws<ValueError>([] { arange<float>(0, 1, 0, device); }, {"arange", "step", "steps of 0"});
  check_throws<ValueError>([] { arange<float>(0, 1, not_a_number, device); }, {"arange", "step"});
  check_throws<ValueError>([] { arange<float>(5, 0, device); }, {"arange", "step", "from 5 to 0"});
  check_throws<ValueError>([] { arange<float>(0, inf, device); }, {"arange", "finite"});
  check_throws<ShapeError>([] { arange<float>(0, 1, 1e-300, device); }, {"arange", "too many"});
}

TEST_CASE("arange of integers is exact, and refuses what its type cannot hold") {
  std::mt19937 engine(1);
  const auto up_to = [&](Index limit) { return static_cast<Index>(engine()) % (limit + 1); };
  for (int trial = 0; trial < 30; ++trial) {
    const Index direction = trial % 2 == 0 ? 1 : -1;
    const Index begin = (up_to(2) - 1) * (Index{1} << 60) + up_to(9);
    const Index end = begin + direction * up_to(99);
    const Index step = direction * (1 + up_to(4));
    Integers expected;
    for (Index x = begin; direction * x < direction * end; x += step) expected.push_back(x);
    CHECK(arange<Index>(begin, end, step, device).to_vector() == expected);
  }
  CHECK(arange<Index>(INT64_MIN, INT64_MAX, INT64_MAX, device).to_vector() == Integers{INT64_MIN, -1, INT64_MAX - 1});
  CHECK(arange<Index>(INT64_MAX, INT64_MIN, INT64_MIN, device).to_vector() == Integers{INT64_MAX, -1});
  check_equal(arange<std::uint8_t>(255, -1, -85, device), {255, 170, 85, 0});
  check_throws<ValueError>([] { arange<std::uint8_t>(250, 257, device); }, {"arange", "256", "uint8_t"});
  check_throws<ShapeError>([] { arange<Index>(INT64_MIN, INT64_MAX, device); }, {"arange", "too many"});
}

TEST_CASE("linspace has exact ends") {
  check_equal(linspace<float>(1, -1, 5, device), {1, 0.5, 0, -0.5, -1});
  check_equal(linspace<float>(2, 3, 1, device), {2});
  check_equal(linspace<float>(2, 3, 0, device), {});
  check_equal(linspace<float>(-0x1p127, 0x1p127, 3, device), {-0x1p127, 0, 0x1p127});
  check_equal(linspace<std::int32_t>(-10, 0, 4, device), {-10, -6, -3, 0});
  check_throws<ShapeError>([] { linspace<float>(0, 1, -1, device); }, {"linspace", "negative"});
  check_throws<ValueError>([] { linspace<std::int32_t>(0, Index{1} << 31, 2, device); }, {"linspace", "int32_t"});

  check_equal(linspace<double>(-1e308, 1e308, 3, device), {-1e308, 0, 1e308});

  std::mt19937 engine(2);
  std::uniform_real_distribution<double> bound(-10, 10);
  for (int count = 2; count < 200; count += 13) {
    const double first = bound(engine);
    const double last = bound(engine);
    Values expected;
    for (int i = 0; i < count; ++i) expected.push_back(std::lerp(first, last, i / (count - 1.0)));
    const Values actual = values(linspace<double>(first, last, count, device));
    CHECK_EQ(difference(actual, expected, 1e-14), "");
    CHECK((actual.front() == first && actual.back() == last));
  }
}

/// That each of `kinds` outcomes came up as often as the others, within five standard errors.
template <class Outcome>
void check_uniform(const std::vector<Outcome>& outcomes, std::size_t kinds) {
  std::map<Outcome, double> counts;
  for (const Outcome& outcome : outcomes) ++counts[outcome];
  CHECK_EQ(counts.size(), kinds);
  const double expected = static_cast<double>(outcomes.size()) / static_cast<double>(kinds);
  for (const auto& entry : counts) CHECK_LT(std::abs(entry.second - expected), 5 * std::sqrt(expected));
}

TEST_CASE("randint is uniform on any range") {
  manual_seed(1);
  const Values few = values(randint<float16>(-3, 4, {70, 100}, device));
  check_uniform(few, 7);
  CHECK_EQ(*std::min_element(few.begin(), few.end()), -3);
  CHECK_EQ(*std::max_element(few.begin(), few.end()), 3);
  check_equal(randint<float16>(2048, 2049, {}, device), {2048});
  check_equal(randint<float16>(0, 2, {0, 3}, device), {});

  // On these ranges, a remainder of 32 or 64 bits would favour the first third, and a product every third value.
  for (const int bits : {30, 62}) {
    Integers thirds;
    Integers remainders;
    const auto high = static_cast<Index>((std::uint64_t{3} << bits) + static_cast<std::uint64_t>(INT64_MIN));
    for (const Index x : randint<Index>(INT64_MIN, high, {6000}, device).to_vector()) {
      const std::uint64_t offset = static_cast<std::uint64_t>(x) - static_cast<std::uint64_t>(INT64_MIN);
      thirds.push_back(static_cast<Index>(offset >> bits));
      remainders.push_back(static_cast<Index>(offset % 3));
    }
    check_uniform(thirds, 3);
    check_uniform(remainders, 3);
  }

  check_throws<ValueError>([] { randint<Index>(3, 3, {1}, device); }, {"randint", "3 and 3"});
  check_throws<ValueError>([] { randint<float16>(0, 2050, {1}, device); }, {"randint", "2049", "float16"});
  check_throws<ValueError>([] { randint<bool>(0, 3, {1}, device); }, {"randint", "2 does not fit bool"});
}

TEST_CASE("randint reaches both ends of a range, and neither neighbour") {
  const detail::UniformInteger widest{INT64_MIN, UINT64_MAX};
  CHECK_EQ(widest(0U, 0U, 0U, 0U), INT64_MIN);
  CHECK_EQ(widest(~0U, ~0U, ~0U, ~0U), INT64_MAX - 1);
  // A third is 0x0.5555..., so the last of 128 bits decides.
  const detail::UniformInteger three{0, 3};
  CHECK_EQ(three(0x55555555U, 0x55555555U, 0x55555555U, 0x55555555U), 0);
  CHECK_EQ(three(0x55555556U, 0x55555555U, 0x55555555U, 0x55555555U), 1);
}

TEST_CASE("randperm gives every order equally often") {
  manual_seed(2);
  for (const Index count : {0, 1, 5000}) {
    Integers sorted = randperm(count, device).to_vector();
    std::sort(sorted.begin(), sorted.end());
    Integers expected(static_cast<std::size_t>(count));
    std::iota(expected.begin(), expected.end(), 0);
    CHECK(sorted == expected);
  }
  std::vector<Integers> orders(on_cuda ? 120 : 6000);
  for (Integers& order : orders) order = randperm(3, device).to_vector();
  check_uniform(orders, 6);
  check_throws<ShapeError>([] { randperm(-1, device); }, {"randperm", "negative"});
  check_throws<ShapeError>([] { randperm(Index{1} << 40, device); }, {"randperm", "up to"});
}

TEST_CASE("each replay draws afresh, and draws the integers that Host does") {
  const Tensor x = zeros<float16>({50}, device);
  Tensor<Index, 1, Device> picks;
  Tensor<Index, 1, Device> order;
  Tensor<float16, 1, Device> uniform;
  Tensor<float16, 1, Device> normal;
  Tensor<float, 1, Device> line;
  const auto step = capture(device, [&] {
    picks = randint<Index>(0, 1000, {50}, device);
    order = randperm(50, device);
    uniform = rand_like(x);
    normal = randn_like(x);
    line = linspace<float>(0, 1, 3, device);
  });
  for (const int replays : {1, 2}) {
    manual_seed(3);
    for (int i = 0; i < replays; ++i) step();
    manual_seed(3);
    for (int i = 0; i < replays; ++i) {
      const bool is_last = i == replays - 1;
      CHECK_EQ(values(picks) == values(randint<Index>(0, 1000, {50})), is_last);
      CHECK_EQ(values(order) == values(randperm(50)), is_last);
      CHECK_EQ(values(uniform) == values(rand_like(x)), is_last);
      CHECK_EQ(values(normal) == values(randn_like(x)), is_last);
    }
  }
  check_equal(line, {0, 0.5, 1});
}

}  // namespace
}  // namespace sinter::test::making
