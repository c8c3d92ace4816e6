// int8_t elements, and quantised weights outside products.

#include <cfloat>
#include <sstream>

#include "support/quantized.hpp"

namespace sinter::test::quantizing {
namespace {

TEST_CASE("int8_t has a sign, and wraps") {
  const Tensor x = from_vector<std::int8_t>({-128, -3, 100, 127}, {4}, device);
  check_equal(x * x + 1, {1, 10, 17, 2});
  check_equal(where(x < 0, abs(x), -x), {-128, 3, -100, -127});
  check_equal(cast<float>(x), {-128, -3, 100, 127});
  check_equal(cast<std::int8_t>(from_vector<float>({-128.9, -0.9, 127.9, 200}, {4}, device)), {-128, 0, 127, -56});
  check_equal(sum(x), {96});
  check_equal(max(slice<0>(x, 0, 2)), {-3});
  check_equal(argmin(x), {0});
  check_throws<ValueError>([&] { return x < 128; }, {"128 does not fit int8_t"});

  std::ostringstream printed;
  printed << x;
  CHECK_EQ(printed.str(), "[-128   -3  100  127]");
}

TEST_CASE("int8_t indices count from the end where they are negative") {
  const Tensor x = from_vector<std::int8_t>({-128, -3, 100, 127}, {4}, device);
  const Tensor indices = from_vector<std::int8_t>({-1, 1, -4, 1}, {4}, device);
  check_equal(take<0>(x, indices), {127, -3, -128, -3});
  check_equal(index_add<0>(x, indices, -2), {126, -7, 100, 125});
  check_equal(index_copy<0>(x, indices, indices), {-4, 1, 100, -1});
}

template <class T>
void check_quantized_values(Trial& t) {
  const auto [rows, columns] = t.sizes<2>();
  constexpr Index groups[] = {1, 3, 8, 32, 32, 100, INT64_MAX};
  const Index group = groups[t.below(7)];
  const Values w = uneven_numbers<T>(t, rows * columns);
  const Tensor packed = tensor_of<T>(w, rows, columns);
  const auto q = quantize(t.one_in(2) ? packed : clone(packed.t()).t(), {.group = group});
  CHECK_EQ(sizes(q), Sizes{rows, columns});
  check_equal(q, rounded_to<T>(plain_quantized<T>(w, columns, group)));
}

TEST_CASE("quantize rounds each group to its own scale") {
  trials("quantised float", check_quantized_values<float>);
  trials("quantised double", check_quantized_values<double>);
  trials("quantised bfloat16", check_quantized_values<bfloat16>);
}

TEST_CASE("quantize rounds ties to even, and keeps the ends of the range finite") {
  const auto quantized = [](std::initializer_list<detail::Given<float>> row) {
    return quantize(from_vector<float>(row, {1, row.size()}, device));
  };
  check_equal(quantized({127, 0.5, 1.5, 2.5, -0.5, -3.5}), {127, 0, 2, 2, 0, -4});
  check_close(quantized({FLT_MAX, -FLT_MAX, 1}), {FLT_MAX, -FLT_MAX, 0}, 1e-6);
  // The scale rounds down to the least float, so the largest weight is more than 127 of those.
  check_equal(quantized({0x1p-149 * 180, -0x1p-149 * 180}), {0x1p-149 * 127, -0x1p-149 * 127});
  check_equal(quantized({0x1p-149, 0}), {0, 0});
}

TEST_CASE("quantised weights fuse into maps and views, and are kept as a value") {
  Dice dice(1);
  const Values w = uneven_numbers<float>(dice, 5 * 20);
  const Values plain = plain_quantized<float>(w, 20, 8);
  const Tensor weights = tensor_of<float>(w, 5, 20);
  struct Layer {
    decltype(quantize(weights)) q;
  } layer{quantize(weights * 2, {.group = 8})};
  layer.q = quantize(weights, {.group = 8});
  weights.assign(0);

  const auto view = slice<0>(layer.q.t(), 5, 20, 3) + 1;
  static_assert(stage_count<decltype(view)> == 1);
  Values expected;
  for (std::size_t column = 5; column < 20; column += 3) {
    for (std::size_t row = 0; row < 5; ++row) expected.push_back(static_cast<float>(plain[row * 20 + column] + 1));
  }
  check_equal(view, expected);
  check_equal(reshape(layer.q, {-1}), plain);
  check_equal(take<1>(layer.q, from_vector<Index>({-1}, {1}, device)),
              {plain[19], plain[39], plain[59], plain[79], plain[99]});
}

TEST_CASE("take reads only the rows of quantised weights that it picks") {
  Dice dice(2);
  const Values w = uneven_numbers<float>(dice, 500 * 64);
  const Values plain = plain_quantized<float>(w, 64, 32);
  const auto q = quantize(tensor_of<float>(w, 500, 64));
  const Tensor tokens = from_vector<Index>({3, -1}, {1, 2}, device);
  Values expected(plain.begin() + 3 * 64, plain.begin() + 4 * 64);
  expected.insert(expected.end(), plain.end() - 64, plain.end());
  CHECK_EQ(sizes(take<0>(q, tokens)), Sizes{1, 2, 64});
  check_equal(take<0>(q, tokens), expected);

  const std::string plan = explain(take<0>(q, tokens));
  INFO(plan);
  for (std::size_t at = plan.find("reads "); at != std::string::npos; at = plan.find("reads ", at + 1)) {
    CHECK_LT(std::stol(plan.substr(at + 6)), 1000);
  }
  check_throws<IndexError>([&] { return take<0>(q, full<Index>({1, 1}, 500, device)).to_vector(); }, {"500"});
}

TEST_CASE("quantize refuses bad groups and weights") {
  const Tensor w = ones<float>({3, 8}, device);
  check_throws<ValueError>([&] { return quantize(w, {.group = 0}); }, {"quantize", "at least 1", "not 0"});
  for (const double bad : {inf, -inf, not_a_number}) {
    select<0>(select<0>(w, 2), 5).assign(bad);
    check_throws<ValueError>([&] { return quantize(w, {.group = 4}).to_vector(); }, {"quantize", "finite", "row 2"});
  }
  check_equal(quantize(slice<0>(w, 0, 2)), Values(16, 1));
}

TEST_CASE("a captured quantize reads the weights at each replay") {
  const Tensor w = ones<float>({1, 2}, device);
  const Tensor y = zeros<float>({1, 2}, device);
  const auto graph = capture(device, [&] { y.assign(quantize(w)); });
  w.assign(from_vector<float>({-254, 3}, {1, 2}, device));
  graph();
  check_equal(y, {-254, 4});
}

}  // namespace
}  // namespace sinter::test::quantizing
