// Fusion never changes the answer: every reducer, with maps before and after it.

#include "support/trials.hpp"

namespace sinter::test {
namespace {

template <class T = float, class Tree>
void check_on_three_axes(Trial& t, Tree tree) {
  const auto [l, m, n] = t.sizes<3>();
  t.check(tree, t.input<T>(l, m, n));
}

/// The axes change, and the kernel stays the same.
template <class T = float, class Reduce>
void check_any_axes(Trial& t, Reduce reduce) {
  const auto [l, m, n] = t.sizes<3>();
  const auto x = t.input<T>(l, m, n);
  switch (t.below(4)) {
    case 0: return t.check([&](auto a) { return reduce.template operator()<0>(a); }, x);
    case 1: return t.check([&](auto a) { return reduce.template operator()<-1>(a); }, x);
    case 2: return t.check([&](auto a) { return reduce.template operator()<0, 2>(a, keepdims); }, x);
    default: return t.check([&](auto a) { return reduce.template operator()<>(a); }, x);
  }
}

TEST_CASE("each reducer") {
  trials("sum", [](Trial& t) { check_any_axes(t, []<int... A>(auto x, auto... k) { return sum<A...>(x, k...); }); });
  trials("var", [](Trial& t) { check_any_axes(t, []<int... A>(auto x, auto... k) { return var<A...>(x, k...); }); });
  trials("argmax", [](Trial& t) {
    t.without_empty_axes();
    check_any_axes(t, []<int... A>(auto x, auto... k) { return argmax<A...>(x, k...); });
  });
  trials("max of bytes", [](Trial& t) {
    t.without_empty_axes();
    check_on_three_axes<std::uint8_t>(t, [](auto x) { return max<1>(x); });
  });
  trials("min", [](Trial& t) {
    t.without_empty_axes();
    check_on_three_axes<double>(t, [](auto x) { return min<1, 2>(x); });
  });
  trials("argmin of integers", [](Trial& t) {
    t.without_empty_axes();
    check_on_three_axes<std::int32_t>(t, [](auto x) { return argmin<0, 1>(x); });
  });
  trials("mean of float16", [](Trial& t) { check_on_three_axes<float16>(t, [](auto x) { return mean<1>(x); }); });
  trials("norm", [](Trial& t) { check_on_three_axes<double>(t, [](auto x) { return norm<0, 2>(x); }); });
  trials("logsumexp", [](Trial& t) { check_on_three_axes(t, [](auto x) { return logsumexp<1>(x, keepdims); }); });
  trials("sum of bool", [](Trial& t) { check_on_three_axes<bool>(t, [](auto x) { return sum<0, 1>(x); }); });
  trials("any", [](Trial& t) { check_on_three_axes(t, [](auto x) { return any<1>(x > 3.5); }); });
  trials("all", [](Trial& t) { check_on_three_axes<std::int32_t>(t, [](auto x) { return all<2>(x); }); });
  trials("prod", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    t.check([](auto x) { return prod<0>(2 * x - 1); }, t.drawn_from<Index>({0, 2, 1}, m, n));
  });
}

TEST_CASE("maps around a reduction") {
  trials("before and after", [](Trial& t) {
    const auto [l, m, n] = t.sizes<3>();
    t.check([](auto a, auto b, auto c) { return c - sqrt(sum<1>(square(a - b))); }, t.input(t.or_one(l), m, n),
            t.input(t.or_one(m), t.or_one(n)), t.input(l, t.or_one(n)));
  });
  trials("two results", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    t.check([](auto a, auto b) { return std::tuple{b + sum<0>(a), b > 0}; }, t.input(m, n), t.input(n));
  });
}

TEST_CASE("reductions that run first") {
  trials("broadcast along another axis", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    t.check([](auto a, auto b) { return a - sum<1>(b); }, t.input(m, n), t.input(t.or_one(n), m));
  });
  trials("of a reduction, transposed", [](Trial& t) {
    const auto [k, l, m, n] = t.sizes<4>();
    t.check([](auto x) { return sum<1>(sum<2>(x)).t(); }, t.input(k, l, m, n));
  });
  trials("equal or not", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    t.check([](auto a, auto b) { return sum<0>(a) - sum<0>(b); }, t.input(m, n), t.input(m, n));
  });
  trials("reshaped", [](Trial& t) {
    const auto [l, m, n] = t.sizes<3>();
    t.check([l = l, n = n](auto x) { return reshape(sum<1>(x), {n, l}); }, t.input(l, m, n));
  });
}

}  // namespace
}  // namespace sinter::test
