// Fusion never changes the answer: maps, views, gathers, concat and scatter.

#include "support/trials.hpp"

namespace sinter::test {
namespace {

TEST_CASE("maps") {
  trials("broadcast", [](Trial& t) {
    const auto [l, m, n] = t.sizes<3>();
    t.check([](auto a, auto b, auto c) { return sigmoid(a * b + c); }, t.input(l, m, n),
            t.input(t.or_one(l), t.or_one(m), t.or_one(n)), t.input(t.or_one(n)));
  });
  trials("eight axes", [](Trial& t) {
    const auto [a, b, c, d, e, f, g, h] = t.sizes<8>();
    t.check([](auto x, auto y) { return x - y; }, t.input<double>(a, b, c, d, e, f, g, h),
            t.input<double>(t.or_one(a), b, t.or_one(c), d, e, t.or_one(f), g, h));
  });
  trials("selection in float16", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    t.check([](auto keep, auto a, auto b) { return where(keep && a > b, a * 3, maximum(b, 1)); },
            t.input<bool>(t.or_one(m), n), t.input<float16>(m, n), t.input<float16>(m, t.or_one(n)));
  });
  trials("bytes to bool", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    t.check([](auto a, auto b, auto s) { return a + b > s || !b; }, t.input<std::uint8_t>(m, n),
            t.input<std::uint8_t>(t.or_one(m), n), t.input<std::uint8_t>());
  });
  trials("polar coordinates and hyperbolic functions", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    t.check([](auto a, auto b) { return atan2(a, b) * asinh(hypot(a, b)) + atan(sinh(round(b))); }, t.input(m, n),
            t.input(t.or_one(m), t.or_one(n)));
  });
  trials("integer quotients and bits", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    t.check([](auto a, auto b) { return floor_divide(a, b) ^ b; }, t.input<std::int32_t>(m, n),
            t.input<std::int32_t>(t.or_one(m), t.or_one(n)));
  });
  trials("mixed widths, two results", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    t.check([](auto a, auto b) { return std::tuple{cast<double>(a) * b, a > 0}; }, t.input<bfloat16>(m, n),
            t.input<double>(m, n));
  });
}

TEST_CASE("views of expressions") {
  trials("slice and transpose", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    const Index begin = t.below(n + 1);
    const Index step = 1 + t.below(3);
    t.check([=, end = n](auto a, auto b) { return slice<0>((a - b).t(), begin, end, step); }, t.input(m, t.or_one(n)),
            t.input(t.or_one(m), n));
  });
  trials("reshape", [](Trial& t) {
    const auto [l, m, n] = t.sizes<3>();
    const Index rows = t.one_in(2) ? l * m : m;
    const Index columns = rows == l * m ? n : l * n;
    t.check([=](auto a, auto b, auto c) { return reshape(a - b, {rows, columns}) - c; }, t.input(l, m, n),
            t.input(t.or_one(m), t.or_one(n)), t.input(columns));
  });
  trials("select, broadcast and permute", [](Trial& t) {
    t.without_empty_axes();
    const auto [l, m, n] = t.sizes<3>();
    const auto tree = [i = t.below(m), l = l, n = n](auto a, auto b) {
      return permute<2, 0, 1>(broadcast_to(unsqueeze<1>(select<1>(a - b, i)), {l, Index{2}, n}));
    };
    t.check(tree, t.input(t.or_one(l), m, n), t.input(t.or_one(m), t.or_one(n)));
  });
}

TEST_CASE("gathers") {
  trials("take rows", [](Trial& t) {
    const auto [l, m, n] = t.sizes<3>();
    const Index rows = 1 + t.below(9);
    t.check([](auto table, auto ids, auto b) { return take<0>(table, ids) + b; }, t.input(rows, n),
            t.indices(rows, l, m), t.input(t.or_one(m), t.or_one(n)));
  });
  trials("take from an expression, by gathered bytes", [](Trial& t) {
    const auto [l, m, n] = t.sizes<3>();
    const Index size = 1 + t.below(5);
    t.check([](auto x, auto ids, auto order) { return take<1>(x * 2, take<0>(ids, order)); },
            t.input<float16>(l, size, n), t.indices<std::uint8_t>(size, 4), t.indices<std::int32_t>(4, m));
  });
  trials("take from a broadcast expression", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    const auto tree = [n = n](auto x, auto ids) { return take<0>(broadcast_to(x * 2, {Index{5}, n}), ids); };
    t.check(tree, t.input<float16>(t.or_one(5), t.or_one(n)), t.indices<std::uint8_t>(5, m));
  });
  trials("take along, reshaped", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    const Index size = 1 + t.below(40);
    t.check([m = m, n = n](auto x, auto ids) { return reshape(take_along<-1>(x, ids).t(), {m, n}) * 2; },
            t.input<Index>(t.or_one(m), size), t.indices<std::int32_t>(size, m, n));
  });
  trials("each sample's neighbours", [](Trial& t) {
    const auto [samples, neighbours, width] = t.sizes<3>();
    const Index atoms = 1 + t.below(6);
    t.check([](auto bonds, auto picks) { return sum<1>(take_along<1>(bonds, unsqueeze<-1>(picks))); },
            t.input(samples, atoms, width), t.indices(atoms, samples, neighbours));
  });
}

/// The mask is the one that a tensor of ones gets from the same seed.
template <class X>
auto dropped(const X& x, Index seed) {
  manual_seed(seed);
  if constexpr (std::same_as<X, plain::Array>) {
    std::vector<plain::Number> mask;
    for (const double scale : values(dropout(ones<float>({x.cells.size()}), 0.5))) mask.push_back({scale, 0});
    return x * plain::Array(x.shape, mask);
  } else {
    return dropout(x, 0.5);
  }
}

TEST_CASE("dropout") {
  trials("sliced and transposed", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    const auto tree = [begin = t.below(n + 1), end = n, step = 1 + t.below(2)](auto x) {
      return slice<0>(dropped(x, end).t(), begin, end, step);
    };
    t.check(tree, t.input(m, n));
  });
}

TEST_CASE("joins") {
  trials("concat", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    t.check([](auto a, auto b, auto c) { return concat<-1>(a, b - a, sum<1>(c, keepdims)); }, t.input(m, n),
            t.input(t.or_one(m), n), t.input(m, t.below(4)));
  });
  trials("stack, in a map and transposed", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    const auto a = t.input(m, n);
    const auto b = t.input(m, n);
    if (t.one_in(2)) return t.check([](auto x, auto y) { return stack<1>(x, y) - unsqueeze<1>(y); }, a, b);
    t.check([](auto x, auto y) { return stack<0>(x, y).t(); }, a, b);
  });
}

template <class T>
void check_index_add(Trial& t) {
  const auto [l, m, n] = t.sizes<3>(0.1);
  const Index size = 1 + t.below(6);
  // Sums that every element type holds exactly, whatever their order.
  const Index count = std::min<Index>(m, 100);
  const Domain bits{0, 2, 1};
  const auto picks = t.indices(size, count);
  const auto addends = t.drawn_from<T>(bits, t.or_one(l), count, t.or_one(n));
  const auto target = t.writable<T>(bits, l, size, n);
  t.run([x = t.tensor(target), i = t.tensor(picks), v = t.tensor(addends)] { index_add<1>(x, i, v); });

  const plain::Array hits = unsqueeze<1>(plain::counting(size)) == take<0>(plain::counting(size), t.read(picks));
  t.verify(target, t.read(target) + matmul(hits, t.read(addends)));
}

TEST_CASE("scatters") {
  trials("index_add of float", check_index_add<float>);
  trials("index_add of bfloat16", check_index_add<bfloat16>);
  trials("index_add of bytes", check_index_add<std::uint8_t>);
  trials("index_add of int64_t", check_index_add<Index>);
}

}  // namespace
}  // namespace sinter::test
