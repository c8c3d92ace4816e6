// Fusion never changes the answer: matrix products, what is folded into them, and attention.

#include "support/trials.hpp"

namespace sinter::test {
namespace {

/// Factors that a GEMM takes, and those that it must not.
double factor(Trial& t) {
  constexpr double factors[] = {1, 1, -1, 0.5, 3, 0};
  return factors[t.below(6)];
}

TEST_CASE("products") {
  trials("broadcast batches", [](Trial& t) {
    const auto [h, l, m, k, n] = t.sizes<5>(2);
    t.check([](auto a, auto b) { return matmul(a, b); }, t.input(t.or_one(h), t.or_one(l), m, k),
            t.input(t.or_one(l), k, n));
  });
  trials("vectors", [](Trial& t) {
    const auto [l, k, n] = t.sizes<3>();
    const auto tree = [](auto a, auto b, auto c) { return matmul(a, b) - c; };
    switch (t.below(3)) {
      case 0: return t.check(tree, t.input(k), t.input(l, k, n), t.input(t.or_one(n)));
      case 1: return t.check(tree, t.input(l, n, k), t.input(k), t.input(t.or_one(l), t.or_one(n)));
      default: return t.check(tree, t.input(k), t.input(k), t.input());
    }
  });
  trials("integers", [](Trial& t) {
    const auto [l, m, k, n] = t.sizes<4>();
    t.check([](auto a, auto b) { return matmul(a, b); }, t.input<std::int32_t>(l, m, k), t.input<std::int32_t>(k, n));
  });
  trials("of expressions and broadcasts", [](Trial& t) {
    const auto [m, k, n] = t.sizes<3>(2);
    t.check([k = k, n = n](auto a, auto b, auto c) { return matmul(a - b, broadcast_to(-c, {k, n})).t(); },
            t.input(m, k), t.input(k), t.input(t.or_one(k), t.or_one(n)));
  });
}

template <class T>
void check_all_terms(Trial& t) {
  const auto [l, m, k, n] = t.sizes<4>(std::same_as<T, float16> ? 0.02 : 2);  // whose range holds only short sums
  const auto tree = [alpha = factor(t), beta = factor(t)](auto a, auto b, auto c, auto bias) {
    return beta * c + matmul(alpha * a, b) + bias;
  };
  t.check(tree, t.input<T>(t.or_one(l), t.or_one(m), k), t.input<T>(k, t.or_one(n)),
          t.input<T>(t.or_one(l), t.or_one(m), n), t.input<T>(t.or_one(n)));
}

TEST_CASE("what a GEMM folds in") {
  trials("all terms in float", check_all_terms<float>);
  trials("all terms in double", check_all_terms<double>);
  trials("all terms in float16", check_all_terms<float16>);
  trials("an update", [](Trial& t) {
    const auto [m, k, n] = t.sizes<3>(2);
    t.check([rate = factor(t)](auto w, auto x, auto d) { return w - rate * matmul(x.t(), d); }, t.input(m, n),
            t.input(k, m), t.input(k, n));
  });
  trials("linear and relu", [](Trial& t) {
    if (on_cuda) t.without_specials();  // cuBLASLt's ReLU may turn NaN into 0
    const auto [l, m, k, n] = t.sizes<4>(2);
    t.check([](auto x, auto w, auto b) { return relu(linear(x, w, b)); }, t.input(l, m, k), t.input(n, k), t.input(n));
  });
  trials("linear and gelu_tanh in bfloat16", [](Trial& t) {
    t.without_specials();
    const auto [m, k, n] = t.sizes<3>();
    t.check([](auto x, auto w, auto b) { return gelu_tanh(linear(x, w, b)); }, t.input<bfloat16>(m, k),
            t.input<bfloat16>(n, k), t.input<bfloat16>(n));
  });
  trials("two products, equal or not", [](Trial& t) {
    const auto [m, k, n] = t.sizes<3>();
    const auto b = t.input(k, n);
    t.check([](auto x, auto y, auto w) { return matmul(x, w) - 2 * matmul(y, w); }, t.input(m, k), t.input(m, k), b);
  });
}

TEST_CASE("maps after a product") {
  trials("a gate", [](Trial& t) {
    const auto [l, m, k, n] = t.sizes<4>(2);
    const auto gate = [alpha = factor(t)](auto h, auto a, auto b) { return where(h > 0, matmul(a, b * alpha), h); };
    if (t.one_in(3)) return t.check(gate, t.input(l, m), t.input(t.or_one(l), m, k), t.input(k));
    t.check(gate, t.input(l, t.or_one(m), t.or_one(n)), t.input(t.or_one(l), m, k), t.input(k, n));
  });
  trials("a vector's product, under a matrix", [](Trial& t) {
    const auto [m, k, n] = t.sizes<3>();
    t.check([](auto a, auto x, auto y) { return matmul(y, tanh(matmul(a, x))); }, t.input(m, k), t.input(k),
            t.input(n, m));
  });
  trials("used twice", [](Trial& t) {
    const auto [m, k, n] = t.sizes<3>();
    const auto tree = [](auto x, auto w, auto b) {
      const auto z = linear(x, w, b);
      return z * sigmoid(z);
    };
    t.check(tree, t.input(m, k), t.input(n, k), t.input(n));
  });
  trials("two results", [](Trial& t) {
    const auto [m, k, n] = t.sizes<3>(2);
    t.check([](auto a, auto b, auto c) { return std::tuple{matmul(a, b) * c, c > 0}; }, t.input(m, k), t.input(k, n),
            t.input(m, n));
  });
}

TEST_CASE("attention") {
  constexpr static Domain small{-8, 17, 0.125};
  constexpr static auto masked = [](Trial& t, bool is_causal, Domain mask) {
    const auto [batch, heads, queries, keys, width] = t.sizes<5>();
    const auto tree = [is_causal](auto q, auto k, auto v, auto keep) { return attention(q, k, v, keep, is_causal); };
    t.check(tree, t.drawn_from<float>(small, batch, heads, queries, width),
            t.drawn_from<float>(small, batch, t.or_one(heads), keys, width),
            t.input(t.or_one(batch), heads, keys, 1 + t.below(5)),
            t.drawn_from<bool>(mask, t.or_one(batch), 1, t.or_one(queries), t.or_one(keys)));
  };
  trials("masked", [](Trial& t) {
    t.without_specials();  // A NaN that is hidden reaches the result only where its tile is not skipped.
    masked(t, t.one_in(2), {0, 2, 1});
  });
  trials("with a mask that keeps all, and values that are not finite", [](Trial& t) { masked(t, false, {1, 1, 1}); });
  trials("of itself in float16, with the heads permuted", [](Trial& t) {
    const auto [batch, heads, length, width] = t.sizes<4>(0.03);
    const auto tree = [](auto x) {
      const auto split = transpose<1, 2>(x);
      return transpose<1, 2>(attention(split, split, split));
    };
    t.check(tree, t.drawn_from<float16>(small, batch, std::min<Index>(length, 70), heads, width));
  });
}

}  // namespace
}  // namespace sinter::test
