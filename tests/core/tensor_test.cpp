// Handles, factories, the user's memory and functors, random numbers, and every refusal with its message.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <numeric>
#include <tuple>
#include <vector>

#include "sinter/sinter.hpp"
#include "support/test.hpp"

namespace sinter::test {
namespace {

using Vector = Tensor<float, 1, Device>;
using Matrix = Tensor<float, 2, Device>;

Matrix counting(Index rows, Index columns) { return reshape(arange<float>(rows * columns, device), {rows, columns}); }

TEST_CASE("a tensor is a shared handle") {
  const Matrix x = counting(2, 2);
  Matrix y = x;
  const Matrix copy = clone(x);
  y += 1;
  check_equal(x, {1, 2, 3, 4});
  y = y + 1;
  check_equal(x, {1, 2, 3, 4});
  check_equal(y, {2, 3, 4, 5});
  check_equal(copy, {0, 1, 2, 3});
  CHECK_EQ(eval(x).data(), x.data());
  CHECK_EQ(x.to(device).data(), x.data());
  CHECK_EQ(reshape(x, {4}).data(), x.data());
  CHECK_NE(reshape(x.t(), {4}).data(), x.data());

  select<1>(x, 0).assign(8);
  x *= select<0>(y, 0);
  x -= 1;
  x.t() /= 2;
  check_equal(x, {7.5, 2.5, 7.5, 5.5});
  const Tensor on_host = x.t().to(Host{});
  CHECK_EQ(on_host(1, -2), 2.5);
  check_equal(on_host.to(device), {7.5, 7.5, 2.5, 5.5});
}

TEST_CASE("factories") {
  const std::vector<float> v{1, 2};
  const Matrix x = zeros<float>({v.size(), 3}, device);
  CHECK(sizes(x) == Sizes{2, 3});
  CHECK(x.strides() == Shape<2>{{3, 1}});
  CHECK_EQ(x.numel(), 6);
  check_equal(x, Values(6, 0));
  check_equal(ones<float>(x.shape(), device), Values(6, 1));
  check_equal(zeros_like(x + 1), Values(6, 0));
  check_equal(full<float>({2}, 0.5, device), {0.5, 0.5});
  check_equal(arange<float>(3, device), {0, 1, 2});
  check_equal(from_vector<float>(v, {2, 1}, device), {1, 2});
  check_equal(from_vector<float>({1, 0.5, v.size(), 4}, {2, 2}, device), {1, 0.5, 2, 4});
  check_equal(from_vector<bool>(std::vector<bool>{true, false}, {2}, device), {1, 0});
  CHECK(sizes(empty<float>({0, 5}, device)) == Sizes{0, 5});
  CHECK_EQ(scalar<float>(7, device).item(), 7);
  CHECK_EQ(zeros<float>({}, device).item(), 0);
  CHECK_EQ(full<float>({}, 3, device).item(), 3);
  CHECK_EQ(reshape(ones<float>({1}, device), {}).item(), 1);
  static_assert(std::same_as<decltype(ones<float>({})), Tensor<float, 0, Host>>);
  static_assert(std::same_as<decltype(randn<double>({5})), Tensor<double, 1, Host>>);
}

TEST_CASE("element types follow the tensor") {
  using Bytes = Tensor<std::uint8_t, 1, Device>;
  using Halves = Tensor<float16, 1, Device>;
  static_assert(std::same_as<decltype(Halves() * 0.5)::value_type, float16>);
  static_assert(std::same_as<decltype(sum(Halves()))::value_type, float16>);
  static_assert(std::same_as<decltype(2 * Bytes())::value_type, std::uint8_t>);
  static_assert(std::same_as<decltype(sum(Bytes()))::value_type, std::int64_t>);
  static_assert(std::same_as<decltype(sum(Vector() > 0))::value_type, std::int64_t>);
  static_assert(std::same_as<decltype(where(Vector() > 0, 1, 0.5))::value_type, float>);
  check_equal(from_vector<float16>({0.1, 0.2}, {2}, device) == 0.1, {1, 0});
  check_equal(cast<std::int32_t>(from_vector<float>({-1.9, 3e9, not_a_number}, {3}, device)),
              {-1, INT32_MIN, INT32_MIN});
}

TEST_CASE("wrap uses the caller's memory, and keeps its owner") {
  const Matrix memory = counting(2, 3);
  float* data = memory.data();
  wrap(data, {2}, device) += 1;
  check_equal(memory, {1, 2, 2, 3, 4, 5});
  check_equal(wrap(data + 5, {2, 2}, {-3, -1}, device), {5, 4, 2, 2});

  const auto owner = std::make_shared<int>();
  Vector view = select<0>(wrap(data, memory.shape(), device, owner), 1);
  CHECK_EQ(owner.use_count(), 2);
  view = Vector();
  synchronize(device);
  CHECK_EQ(owner.use_count(), 1);

  const Vector fixed = wrap(static_cast<const float*>(data), {6}, device);
  check_throws<ValueError>([&] { slice<0>(fixed, 0, 2) += 1; }, {"const memory", "clone"});
  check_equal(fixed + 1, {2, 3, 3, 4, 5, 6});
  check_throws<ValueError>([&] { wrap(static_cast<float*>(nullptr), {2}, device); }, {"wrap: the pointer is null"});
  auto* odd = reinterpret_cast<float*>(reinterpret_cast<char*>(data) + 1);
  check_throws<ValueError>([&] { wrap(odd, {2}, device); }, {"wrap: the pointer must be aligned"});
  check_throws<ValueError>([&] { wrap(data, {3}, {INT64_MAX}, device); }, {"wrap: strides", "too large"});
  CHECK(values(wrap(static_cast<float*>(nullptr), {0}, device) + 1).empty());
}

TEST_CASE("an expression whose operand was written is stale") {
  const Matrix x = counting(2, 2);
  const Matrix target = counting(2, 2);
  const auto map = x + 1;
  const auto joined = concat<0>(slice<0>(target, 1, 2), slice<0>(x + 1, 0, 1));
  const auto product = matmul(target, x);
  check_equal(map, {1, 2, 3, 4});
  select<0>(x, 0).assign(5);
  check_throws<StaleError>([&] { eval(map); }, {"[2, 2]", "was written after", "eval"});
  check_throws<StaleError>([&] { target.assign(map); }, {});
  check_throws<StaleError>([&] { target.assign(joined); }, {});
  check_throws<StaleError>([&] { target.assign(product); }, {});
  check_equal(target, {0, 1, 2, 3});

  const auto later = x + 1;
  index_add<0>(x, zeros<Index>({1}, device), 1);
  check_throws<StaleError>([&] { eval(later); }, {});

  Matrix rebound = counting(1, 2);
  const auto held = rebound + 1;
  rebound = x;
  check_equal(held, {1, 2});
}

TEST_CASE("a refused assignment leaves its target, and what was built on it") {
  const Matrix x = counting(2, 3);
  const auto built = x + 1;
  check_throws<ShapeError>([&] { x.assign(counting(3, 2) + 1); }, {"[3, 2] does not broadcast to the target's [2, 3]"});
  check_throws<ShapeError>([&] { slice<0>(x, 0, 1) -= x; }, {"[2, 3]", "[1, 3]"});
  check_throws<ValueError>([&] { broadcast_to(select<0>(x, 0), {2, 3}).assign(1); }, {"share memory", "clone"});
  check_throws<ValueError>([&] { wrap(x.data(), {2, 3}, {2, 1}, device).assign(1); }, {"share memory"});
  check_throws<ValueError>([&] { assign(std::tie(x, x), x + 1, x * 2); }, {"two targets share memory"});
  const Tensor ids = zeros<Index>({1}, device);
  check_throws<ShapeError>([&] { index_add<0>(x, ids, x); }, {"index_add: the values", "[2, 3] to [1, 3]"});
  if (!on_cuda) {
    const Tensor bad = from_vector<Index>({1, 2}, {2}, device);
    check_throws<IndexError>([&] { x.assign(take<0>(x, bad)); }, {"take: index 2", "size 2"});
    check_throws<IndexError>([&] { index_add<0>(x, bad, 1); }, {"index_add: index 2", "size 2"});
  }
  check_equal(built, {1, 2, 3, 4, 5, 6});
}

TEST_CASE("refusals give the operation, the rule and the values") {
  const Matrix x = counting(2, 3);
  const Matrix y = counting(4, 5);
  const Vector v = arange<float>(4, device);
  const Tensor cube = empty<float>({2, 3, 3}, device);
  const Tensor other_cube = empty<float>({4, 3, 3}, device);
  const auto shape_error = [](auto body, std::string_view phrase) { check_throws<ShapeError>(body, {phrase}); };
  const auto value_error = [](auto body, std::string_view phrase) { check_throws<ValueError>(body, {phrase}); };

  shape_error([&] { x + y; }, "+: shapes do not broadcast: [2, 3] and [4, 5]");
  shape_error([&] { matmul(x, y); }, "matmul: inner sizes differ: [2, 3] @ [4, 5]");
  shape_error([&] { matmul(x, x); }, "Did you mean matmul(a, b.t())?");
  shape_error([&] { matmul(cube, other_cube); }, "matmul: batch axes do not broadcast: [2, 3, 3] @ [4, 3, 3]");
  shape_error([&] { linear(x, y); }, "input [2, 3], weight [4, 5]");
  shape_error([&] { linear(x, x, v); }, "bias [4], weight [2, 3]");
  shape_error([&] { attention(x, y, y); }, "attention: q and k must have the same width: [2, 3] and [4, 5]");
  shape_error([&] { attention(x, x, y); }, "attention: k and v must have the same length");
  shape_error([&] { attention(cube, other_cube, cube); }, "attention: batch axes do not broadcast");
  shape_error([&] { attention(x, x, x, v > 0); }, "[4] to [2, 2]");
  shape_error([&] { layer_norm(x, v, v); }, "layer_norm: weight and bias must be as long as the last axis: [4] for");
  shape_error([&] { argmin<0>(slice<0>(x, 0, 0)); }, "argmin: axis 0 of [0, 3] is empty");
  shape_error([&] { take_along<0>(x, cast<Index>(y)); }, "take_along: but for axis 0");
  shape_error([&] { concat<0>(x, y); }, "concat: shapes may differ only along axis 0: [2, 3] and [4, 5]");
  shape_error([&] { stack<0>(x, y); }, "stack: shapes differ: [2, 3] and [4, 5]");
  shape_error([&] { reshape(x, {4, -1}); }, "reshape: the 6 elements of [2, 3] do not fill [4, -1]");
  shape_error([&] { reshape(x, {-1, -1}); }, "reshape: sizes cannot be negative, but for one -1");
  shape_error([&] { reshape(slice<0>(x, 0, 0), {0, -1}); }, "reshape: -1 could be any size");
  shape_error([&] { squeeze<0>(x); }, "squeeze: axis 0 of [2, 3] does not have size 1");
  shape_error([&] { broadcast_to(x, {4, 3}); }, "broadcast_to: only axes of size 1 can grow: [2, 3] to [4, 3]");
  shape_error([&] { x.item(); }, "item: needs exactly one element, not [2, 3]");
  shape_error([&] { zeros<float>({2, -1}, device); }, "zeros: a size cannot be negative: [2, -1]");
  shape_error([&] { ones<float>({INT64_MAX, 2}, device); }, "ones: too many elements");
  shape_error([&] { arange<float>(-1, device); }, "arange: a size cannot be negative");
  shape_error([&] { from_vector<float>({1, 2, 3}, {2, 2}, device); }, "from_vector: [2, 2] takes 4 values, not 3");
  const Tensor tall = broadcast_to(v, {Index{1} << 40, 1, 4});
  shape_error([&] { eval(tall + transpose<0, 1>(tall)); }, "eval: too many elements");

  value_error([&] { slice<0>(x, 0, 2, 0); }, "slice: the step must be at least 1, not 0");
  value_error([&] { dropout(x, 1.5); }, "dropout: p is a probability, from 0 to 1, not 1.5");
  value_error([&] { rms_norm(y.t(), v, -1); }, "rms_norm: eps cannot be negative");
  value_error([&] { allclose(x, x, -1); }, "allclose: tolerances cannot be negative");
  value_error([&] { return cast<std::uint8_t>(x) < 256; }, "<: 256 does not fit uint8_t");
  value_error([&] { (x > 0) * 2; }, "*: 2 does not fit bool");
  value_error([&] { full<std::int32_t>({1}, UINT64_MAX, device); }, "full: 18446744073709551615 does not fit int32_t");
  value_error([&] { from_vector<std::uint8_t>({-1}, {1}, device); }, "from_vector: -1 does not fit uint8_t");
  value_error([&] { Matrix() + 1; }, "not bound to any storage");
  value_error([&] { Matrix().to_vector(); }, "not bound to any storage");
  value_error([&] { Matrix().assign(1); }, "assign: the target is not bound to any storage; use =");

  check_throws<IndexError>([&] { select<1>(x, -4); }, {"select: index -4 is out of range for an axis of size 3"});
  check_throws<IndexError>([&] { x.to(Host{})(2, 0); }, {"index 2", "size 2"});
  check_throws<IndexError>([&] { x.shape()[2]; }, {"shape: axis 2 is not in [2, 3]"});
}

TEST_CASE("several results") {
  const Matrix a = counting(1, 3);
  const Matrix b = a + 1;
  const auto [next, twice] = eval(b + 1, b * 2);
  check_equal(next, {2, 3, 4});
  check_equal(twice, {2, 4, 6});
  assign(std::tie(a, b), b + 1, a * 2);
  check_equal(a, {2, 3, 4});
  check_equal(b, {0, 2, 4});

  // Shapes that differ take a kernel each, and still read before they write.
  const Matrix c = counting(2, 3);
  const auto [wide, narrow] = eval(c + 1, b * 2);
  check_equal(wide, {1, 2, 3, 4, 5, 6});
  check_equal(narrow, {0, 4, 8});
  assign(std::tie(a, c), b + 1, a * 2);
  check_equal(a, {1, 3, 5});
  check_equal(c, {4, 6, 8, 4, 6, 8});
}

TEST_CASE("allclose") {
  const auto close = [](double a, double b, auto... tolerances) {
    return allclose(full<float>({1, 1}, a, device), full<float>({2, 1}, b, device), tolerances...);
  };
  CHECK(close(1, 1.000001));
  CHECK_FALSE(close(1, 1.0001));
  CHECK(close(1, 2, 0.5, 0));
  CHECK_FALSE(close(2, 1, 0.5, 0));
  CHECK(close(0, 0.25, 0, 0.25));
  CHECK(close(inf, inf));
  CHECK_FALSE(close(1, inf));
  CHECK_FALSE(close(not_a_number, not_a_number));
}

struct Line {
  float slope;
  SINTER_FN float operator()(float x, float y) const { return slope * x + y; }
};
struct IsAbove {
  float level;
  SINTER_FN bool operator()(float x) const { return x > level; }
};

TEST_CASE("the user's functors") {
  const Vector x = arange<float>(3, device);
  check_equal(elementwise(Line{2}, x, 1), {1, 3, 5});
  // Two functors of one type whose state differs are not equal.
  check_equal(sum(elementwise(IsAbove{-1}, x)) - sum(elementwise(IsAbove{1}, x)), {2});
  const float shift = 10;
  check_equal(elementwise([=](float a) { return a + shift; }, x.to(Host{})), {10, 11, 12});
}

double average(const Values& x, double (*f)(double)) {
  double total = 0;
  for (const double value : x) total += f(value);
  return total / static_cast<double>(x.size());
}

TEST_CASE("random numbers have their distributions") {
  // Each bound is five standard errors.
  constexpr Index n = 40000;
  manual_seed(1);
  for (const Values& x : {values(rand<float>({n}, device)), values(rand<bfloat16>({n}, device))}) {
    CHECK_EQ(average(x, [](double a) { return a >= 0 && a < 1 ? 1.0 : 0.0; }), 1);
    CHECK_LT(std::abs(average(x, [](double a) { return a; }) - 0.5), 0.0073 + 0x1p-9);
    CHECK_LT(std::abs(average(x, [](double a) { return a < 0.25 ? 1.0 : 0.0; }) - 0.25), 0.011);
  }
  for (const Values& x : {values(randn<float>({n}, device)), values(randn<double>({n}, device))}) {
    CHECK_LT(std::abs(average(x, [](double a) { return a; })), 0.025);
    CHECK_LT(std::abs(average(x, [](double a) { return a * a; }) - 1), 0.036);
    CHECK_LT(std::abs(average(x, [](double a) { return std::abs(a) > 2 ? 1.0 : 0.0; }) - 0.0455), 0.0053);
  }
}

struct Draws {
  Values uniform;
  Values normal;
  Values dropped;
};

template <class On>
Draws draws(On on, Index size) {
  manual_seed(7);
  const Tensor uniform = rand<float>({size}, on);
  return {values(uniform), values(randn<float>({size}, on)), values(dropout(uniform, 0.5))};
}

TEST_CASE("one seed gives the same bits on every device and any number of threads") {
  for (const Index size : {1, 5, 70001}) {
    set_num_threads(1);
    const Draws alone = draws(Host{}, size);
    set_num_threads(3);
    const Draws here = draws(device, size);
    CHECK(here.uniform == alone.uniform);
    CHECK(here.dropped == alone.dropped);
    // Normal numbers are computed from those bits with a logarithm, which each device rounds in its own way.
    CHECK_EQ(difference(here.normal, alone.normal, on_cuda ? 0x1p-21 : 0), "");
    manual_seed(8);
    CHECK(values(rand<float>({size}, device)) != alone.uniform);
  }
}

TEST_CASE("a sum has the same bits on any number of threads") {
  const Tensor x = randn<float>({300, 1000});
  const auto sums = [&](int threads) {
    set_num_threads(threads);
    return std::tuple{values(sum(x)), values(sum<0>(x)), values(sum<1>(x))};
  };
  CHECK(sums(1) == sums(3));
}

TEST_CASE("a random expression draws once, when it is built") {
  const Vector x = ones<float>({1000}, device);
  const auto dropped = dropout(x, 0.75);
  const Values first = values(dropped);
  CHECK(values(dropped) == first);
  CHECK(values(dropout(x, 0.75)) != first);
  check_equal(dropped - dropped, Values(1000, 0));
  const auto kept = std::count(first.begin(), first.end(), 4);
  CHECK_EQ(kept + std::count(first.begin(), first.end(), 0), 1000);
  CHECK_LT(std::abs(kept - 250), 69);
  check_equal(dropout(x, 0), Values(1000, 1));
  check_equal(dropout(x, 1), Values(1000, 0));

  // Whatever reads it, and in whatever order.
  check_equal(slice<0>(dropped, 3, 1000), Values(first.begin() + 3, first.end()));
  check_equal(slice<0>(dropped, 1, 10, 4), {first[1], first[5], first[9]});
  check_equal(sum(dropped), {4.0 * static_cast<double>(kept)});

  const auto r = rand<float>({1000}, device);
  check_equal(r - r, Values(1000, 0));
  CHECK(values(r) != values(rand<float>({1000}, device)));
}

}  // namespace
}  // namespace sinter::test
