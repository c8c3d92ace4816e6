// sort, argsort and topk: against std::sort, with ties broken by position.

#include <algorithm>
#include <bit>
#include <numeric>

#include "support/mirrored.hpp"
#include "support/trials.hpp"

#ifdef __CUDACC__
#include <cuda_profiler_api.h>

#include "cuda/staging.hpp"
#endif

namespace sinter::test::sort_cases {
namespace {

struct Expected {
  Values elements;
  Values indices;
};

/// The first k along the middle axis of [outer, length, inner].
Expected in_order(const Values& x, Index length, Index inner, Index k, bool descending) {
  const auto is_less = [](double a, double b) { return std::isnan(b) ? !std::isnan(a) : a < b; };
  const Index rows = x.empty() ? 0 : std::ssize(x) / length;
  Expected expected{Values(rows * k), Values(rows * k)};
  for (Index row = 0; row < rows; ++row) {
    const auto element = [&](Index i) { return x[(row / inner * length + i) * inner + row % inner]; };
    Sizes order(length);
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](Index a, Index b) {
      if (is_less(element(a), element(b))) return !descending;
      return is_less(element(b), element(a)) ? descending : a < b;
    });
    for (Index i = 0; i < k; ++i) {
      const Index place = (row / inner * k + i) * inner + row % inner;
      expected.elements[place] = element(order[i]);
      expected.indices[place] = static_cast<double>(order[i]);
    }
  }
  return expected;
}

template <class T>
void check_sorts(Trial& t) {
  auto [l, length, n] = t.sizes<3>(0.4);
  if (t.one_in(2)) length *= std::exchange(n, 1);
  const auto given = t.input<T>(l, length, n);
  const Tensor x = t.tensor(given);
  const bool descending = t.one_in(2);
  const bool is_whole = t.one_in(3);
  const Index k = is_whole ? length : t.below(length / (1 + t.below(30)) + 1);
  const Expected expected = in_order(values_of(t.read(given)), length, n, k, descending);
  decltype(topk<1>(x, k)) result;
  t.run([&] { result = is_whole ? sort<1>(x, {.descending = descending}) : topk<-2>(x, k, {.largest = descending}); });
  CHECK_EQ(sizes(result.values), Sizes{l, k, n});
  check_equal(result.values, expected.elements);
  check_equal(result.indices, expected.indices);
}

TEST_CASE("sort and topk of any layout and element type") {
  trials("float", check_sorts<float>);
  trials("double", check_sorts<double>);
  trials("float16", check_sorts<float16>);
  trials("int64_t", check_sorts<Index>);
  trials("bool", check_sorts<bool>);
}

TEST_CASE("NaN is the largest whatever its sign, and the two zeros are equal") {
  const Tensor x = from_vector<float>({1, -not_a_number, -inf, not_a_number, inf}, {5}, device);
  CHECK(std::signbit(x.to_vector()[1]));
  check_equal(argsort<0>(x), {2, 0, 4, 1, 3});
  check_equal(argsort<0>(x, {.descending = true}), {1, 3, 4, 0, 2});
  check_equal(topk<0>(x, 2, {.largest = false}).values, {-inf, 1});

  const auto [zeros, indices] = sort(from_vector<double>({0.0, -0.0, 0x1p-1074, 0.0, -0x1p-1074}, {5}, device));
  check_equal(indices, {4, 0, 1, 3, 2});
  CHECK(std::signbit(zeros.to_vector()[2]));
}

template <class T>
void check_extreme_integers() {
  using Limits = std::numeric_limits<T>;
  const std::vector<T> elements{Limits::max(), 1, Limits::lowest(), Limits::max() - 1, Limits::lowest()};
  const Tensor x = from_vector<T>(elements, {5}, device);
  check_equal(argsort(x), {2, 4, 1, 3, 0});
  check_equal(argsort(x, {.descending = true}), {0, 3, 1, 2, 4});
}

TEST_CASE("integers sort over their whole range") {
  check_extreme_integers<Index>();
  check_extreme_integers<std::int32_t>();
  check_extreme_integers<std::int8_t>();
  check_extreme_integers<std::uint8_t>();
}

/// Floats of every sign and exponent, NaN among them, each of which comes twice.
Tensor<float, 1, Device> any_floats(Index count) {
  Dice dice(7);
  std::vector<float> elements(count);
  for (Index i = 0; i < count / 2; ++i) {
    elements[i] = elements[count - 1 - i] =
        std::bit_cast<float>(static_cast<std::uint32_t>(dice.below(Index{1} << 32)));
  }
  return from_vector<float>(elements, {count}, device);
}

TEST_CASE("one long row is shared out") {
  constexpr Index length = on_cuda ? 50'001 : 300'001;
  const Tensor x = any_floats(length);
  for (const int threads : {1, 3}) {
    set_num_threads(threads);
    const bool descending = threads == 1;
    const Expected all = in_order(values(x), length, 1, length, descending);
    check_equal(argsort(x, {.descending = descending}), all.indices);
    for (const Index k : {threads, 85 * threads + 1, 3000}) {
      const auto best = topk(x, k, {.largest = descending});
      check_equal(best.values, {all.elements.begin(), all.elements.begin() + k});
      check_equal(best.indices, {all.indices.begin(), all.indices.begin() + k});
    }
  }
}

TEST_CASE("long keys that differ only in their last bits") {
  Dice dice(8);
  Values elements(3000);
  for (double& x : elements)
    x = std::ldexp(1 + std::ldexp(dice.below(50), -52 + 15 * static_cast<int>(dice.below(3))),
                   static_cast<int>(dice.below(4)) * 300);
  check_equal(argsort(from_vector<double>(elements, {3000}, device)), in_order(elements, 3000, 1, 3000, false).indices);
}

TEST_CASE("many rows that each take several merges") {
  constexpr Index length = 8200;
  const Tensor x = reshape(any_floats(9 * length), {9, length});
  check_equal(argsort(x), in_order(values(x), length, 1, length, false).indices);
}

TEST_CASE("topk of a row in which every element is the best so far, or none is") {
  check_equal(topk(arange<float>(5000, device) * 2, 3).values, {9998, 9996, 9994});
  check_equal(topk(full<float>({5000}, -inf, device), 3).indices, {0, 1, 2});
  check_equal(topk(zeros<std::int32_t>({5000}, device) + INT32_MAX, 3, {.largest = false}).indices, {0, 1, 2});
}

TEST_CASE("topk refuses a k that is not in the axis") {
  const Tensor x = ones<float>({2, 3}, device);
  check_throws<ValueError>([&] { topk<0>(x, 3); }, {"topk", "axis 0 of [2, 3]", "not 3"});
  check_throws<ValueError>([&] { topk<1>(x, -1); }, {"topk", "not -1"});
  const Tensor endless = broadcast_to(slice<1>(x, 0, 1), {2, Index{1} << 31});
  check_throws<ShapeError>([&] { topk(endless, 1); }, {"topk", "not 2147483648"});
  CHECK_EQ(sizes(topk<1>(x, 0).indices), Sizes{2, 0});
}

TEST_CASE("the standard library's sort is still found") {
  using namespace std;  // NOLINT(google-build-using-namespace)
  Sizes numbers{2, 1};
  sort(numbers.begin(), numbers.end());
  CHECK_EQ(numbers, Sizes{1, 2});
}

#ifdef __CUDACC__
TEST_CASE("the best of 50000 logits" * only_in_child) {
  const Tensor logits = randn<float>({50'000}, device);
  cudaProfilerStart();
  const auto best = topk(logits, 256);
  cudaProfilerStop();
  check_equal(select<0>(best.values, 0), values(max(logits)));
}

TEST_CASE("topk of a vocabulary is two launches and no wait" * only_on_simulator) {
  const Trace trace("the best of 50000 logits");
  CHECK_EQ(trace.count("kernel"), 2);
  CHECK_EQ(trace.count("copy") + trace.count("fill") + trace.count("wait"), 0);
}
#endif

}  // namespace
}  // namespace sinter::test::sort_cases
