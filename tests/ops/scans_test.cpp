// cumsum and cumprod: against the plain evaluator, and at the edges of their types.

#include "support/trials.hpp"

namespace sinter::test {
namespace {

TEST_CASE("scans of any layout, along any axis") {
  trials("cumsum", [](Trial& t) {
    const auto [l, m, n] = t.sizes<3>();
    if (t.one_in(3)) return t.check([](auto x) { return cumsum<1>(x); }, t.input(l, m, n));
    if (t.one_in(2)) return t.check([](auto x) { return cumsum<0>(x); }, t.input(l * m, n));
    t.check([](auto x) { return cumsum<-1>(x); }, t.input(l, m * n));
  });
  trials("a map before and after, in bfloat16", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    t.check([](auto x, auto y, auto z) { return z - cumsum<-1>(x * y); }, t.input<bfloat16>(t.or_one(m), t.or_one(n)),
            t.input<bfloat16>(t.or_one(m), 1), t.input<bfloat16>(m, n));
  });
  trials("counts", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    t.check([](auto x) { return cumsum<0>(x); }, t.input<bool>(m, n));
  });
  trials("cumprod", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    const auto near_one = t.drawn_from<double>({1020, 9, 0x1p-10, true}, m, n);
    if (t.one_in(2)) return t.check([](auto x) { return cumprod<0>(x); }, near_one);
    t.check([](auto x) { return cumprod<1>(x); }, near_one);
  });
}

TEST_CASE("a scan is one stage with the maps around it") {
  const Tensor x = ones<float>({2, 3}, device);
  static_assert(stage_count<decltype(cumsum<1>(x * x) + x)> == 1);
  static_assert(stage_count<decltype(sum(cumsum<1>(softmax(x))))> == 3);
  static_assert(std::same_as<decltype(cumsum<0>(x > 0))::value_type, std::int64_t>);
  CHECK(explain(cumsum<1>(x)).starts_with("1. scan"));
  check_equal(cumsum<-1>(x.t()), {1, 2, 1, 2, 1, 2});
}

TEST_CASE("16-bit elements are summed in float") {
  // A bfloat16 total would stop at 256, where 1 is half a step.
  const Tensor x = ones<bfloat16>({1, 1024}, device);
  CHECK_EQ(values(x - cumsum<-1>(x * x)).back(), -1024);
}

TEST_CASE("one long row is shared out, and gives the same bits on any number of threads") {
  constexpr Index length = on_cuda ? 70'001 : 1'000'003;
  std::vector<float> terms(length);
  Values expected(length);
  double total = 0;
  for (Index i = 0; i < length; ++i) {
    terms[i] = static_cast<float>(i * 7919 % 1000) / 1000;
    expected[i] = total += terms[i];
  }
  const Tensor x = from_vector<float>(terms, {1, length}, device);
  if (on_cuda) CHECK_NE(explain(cumsum<-1>(x)).find("blocks a line"), std::string::npos);
  set_num_threads(1);
  const Values alone = values(cumsum<-1>(x));
  set_num_threads(3);
  check_equal(cumsum<-1>(x), alone);
  CHECK_EQ(difference(alone, expected, 2e-6), "");
}

TEST_CASE("a product overflows or vanishes only where its result does") {
  const auto products = [](const Values& factors) {
    return values(cumprod<1>(from_vector<double>(factors, {1, factors.size()}, device)));
  };
  Values factors(200, 0x1p1000);
  factors[0] = 0;
  CHECK_EQ(products(factors), Values(200, 0));

  // Neighbours from the second on multiply to 2^2000 or to 2^-2000, but no result leaves the range.
  Values expected;
  for (int i = 0; i < 200; ++i) {
    factors[i] = i == 0 || (i - 1) % 4 >= 2 ? 0x1p-1000 : 0x1p1000;
    expected.push_back(i == 0 ? factors[0] : expected.back() * factors[i]);
  }
  CHECK_EQ(products(factors), expected);
  CHECK_EQ(products({-0x1p-1070, 0x1p1000, 0x1p1000, 0x1p1000}), Values{-0x1p-1070, -0x1p-70, -0x1p930, -inf});
}

template <class F, class X>
int scan(F /*f*/, const X& /*x*/) {
  return 1;
}

TEST_CASE("a user's own function may be called scan") {
  auto e = -ones<float>({2}, device);
  CHECK_EQ(scan(0, e), 1);
}

}  // namespace
}  // namespace sinter::test
