#pragma once

// What is refused, with which message, and what a refusal leaves as it was.

#include <cstdint>
#include <tuple>

#include "core/tensor/small_tensors.hpp"

namespace sinter::test {
namespace {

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

TEST_CASE("an unsigned number that is too large does not count from the end") {
  const Tensor x = arange<float>(3, device);
  check_equal(slice<0>(x, 1, SIZE_MAX), {1, 2});
  check_equal(slice<0>(x, 0, 3, SIZE_MAX), {0});
  CHECK_EQ(slice<0>(x, SIZE_MAX, 3).numel(), 0);
  check_throws<IndexError>([&] { select<0>(x, SIZE_MAX); }, {"select: index 9223372036854775807"});
  check_throws<IndexError>([&] { x.to(Host{})(SIZE_MAX); }, {"index 9223372036854775807"});
  check_throws<ShapeError>([&] { reshape(x, {SIZE_MAX}); }, {"do not fill"});
}

TEST_CASE("set writes one element, and what has read the tensor before is then stale") {
  const Tensor x = zeros<float>({2, 2}, device);
  const auto earlier = x + 1;
  x.t().set({-1, 0}, 2);
  check_equal(x, {0, 2, 0, 0});
  check_throws<StaleError>([&] { eval(earlier); }, {"was written"});
  check_throws<IndexError>([&] { x.set({0, 2}, 1); }, {"set: index 2", "size 2"});
  const float constant = 1;
  check_throws<ValueError>([&] { wrap(&constant, {1}).set({0}, 2); }, {"read-only"});
}

TEST_CASE("pow takes integers") {
  const Tensor base = from_vector<std::int32_t>({-2, -1, 0, 1, 3}, {5}, device);
  check_equal(pow(base, 3), {-8, -1, 0, 1, 27});
  check_equal(pow(base, 0), {1, 1, 1, 1, 1});
  check_equal(pow(base, full<std::int32_t>({1}, -3, device)), {0, -1, 0, 1, 0});
  check_equal(pow(2, base + 2), {1, 2, 4, 8, 32});
  check_throws<ValueError>([&] { pow(base, -1); }, {"pow: an integer tensor cannot take the power -1", "cast<float>"});
}

}  // namespace
}  // namespace sinter::test
