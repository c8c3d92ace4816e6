// Fusion never changes the answer: what a GPU computes inside the kernel of a product. The Cuda tests run again with
// each value of SINTER_PRODUCTS.

#include "support/trials.hpp"

namespace sinter::test {
namespace {

/// Sums of their products stay within float16, and keep exp from saturating.
constexpr Domain slight{-8, 17, 1.0 / 16};

template <class T>
void check_gated_products(Trial& t) {
  const auto [l, m, k, n] = t.sizes<4>(std::same_as<T, float16> ? 0.2 : 3);
  const auto tree = [](auto x, auto a, auto b) { return tanh(matmul(x, a)) * matmul(x, b); };
  t.check(tree, t.drawn_from<T>(slight, t.or_one(l), m, k), t.drawn_from<T>(slight, t.or_one(l), k, n),
          t.drawn_from<T>(slight, t.or_one(l), k, t.or_one(n)));
}

TEST_CASE("two products in one map") {
  trials("a gate in float", check_gated_products<float>);
  trials("a gate in double", check_gated_products<double>);
  trials("a gate in float16", check_gated_products<float16>);
}

template <class Stored>
void check_stored_weights(Trial& t) {
  const auto [m, k, n] = t.sizes<3>(8);
  const auto w = t.input<Stored>(n, k);
  plain::rounding = {};  // The cast is exact, so the result has float's precision.
  t.check([](auto x, auto weights) { return linear(x, cast<float>(weights)); }, t.input(m, k), w);
}

TEST_CASE("work before a product") {
  trials("weights cast from bfloat16", check_stored_weights<bfloat16>);
  trials("weights cast from bytes", check_stored_weights<std::uint8_t>);
  trials("a map on each side", [](Trial& t) {
    const auto [l, m, k, n] = t.sizes<4>(3);
    const auto tree = [](auto x, auto shift, auto w, auto scale) { return matmul(x - shift, w * scale); };
    if (t.one_in(4)) return t.check(tree, t.input(k), t.input(k), t.input(l, k, n), t.input(t.or_one(k), t.or_one(n)));
    t.check(tree, t.input(t.or_one(l), m, k), t.input(t.or_one(k)), t.input(t.or_one(l), k, n),
            t.input(t.or_one(k), t.or_one(n)));
  });
  trials("a gather on each side", [](Trial& t) {
    t.without_empty_axes();
    const auto [m, k, n] = t.sizes<3>(3);
    const auto tree = [](auto x, auto rows, auto w, auto outputs) {
      return linear(take<0>(x, rows), take<0>(w, outputs));
    };
    t.check(tree, t.input(7, k), t.indices(7, m), t.input(9, k), t.indices(9, n));
  });
  trials("a norm", [](Trial& t) {
    const auto [l, m, k, n] = t.sizes<4>(3);
    t.check([](auto x, auto g, auto w) { return linear(rms_norm(x, g, 0.25), w); }, t.input(l, m, k), t.input(k),
            t.input(n, k));
  });
}

TEST_CASE("work across the results of a product") {
  trials("a row operation", [](Trial& t) {
    const auto [l, m, k, n] = t.sizes<4>(3);
    const auto tree = [](auto x, auto w, auto b) { return log_softmax(matmul(x, w) + b); };
    t.check(tree, t.drawn_from<float>(slight, t.or_one(l), m, k), t.drawn_from<float>(slight, t.or_one(l), k, n),
            t.input(t.or_one(m), n));
  });
  trials("one result for each row", [](Trial& t) {
    const auto [m, k, n] = t.sizes<3>(3);
    t.check([](auto x, auto w, auto y, auto z) { return sum<-1>(linear(x, w) * y) - z; }, t.input(m, k),
            t.input(t.or_one(n), k), t.input(m, n), t.input(m));
  });
  trials("a position in each row", [](Trial& t) {
    t.without_empty_axes();
    t.without_specials();  // The sums are then exact.
    const auto [m, k, n] = t.sizes<3>();
    t.check([](auto x, auto w) { return argmax<-1>(linear(x, w)); }, t.drawn_from<float>(slight, m, k),
            t.drawn_from<float>(slight, n, k));
  });
  trials("a total", [](Trial& t) {
    const auto [l, m, k, n] = t.sizes<4>(3);
    t.check([](auto x, auto w, auto y) { return mean(square(matmul(x, w) - y)); }, t.input(l, m, k),
            t.input(t.or_one(l), k, n), t.input(t.or_one(l), m, n));
  });
  trials("one result for each column", [](Trial& t) {
    const auto [m, k, n] = t.sizes<3>(3);
    t.check([](auto x, auto w, auto b) { return sum<0>(abs(linear(x, w))) * b; }, t.input(m, k), t.input(n, k),
            t.input(n));
  });
}

TEST_CASE("chains of products") {
  trials("three layers", [](Trial& t) {
    t.without_specials();
    const auto [l, m, k, h, n] = t.sizes<5>(4);
    const auto tree = [](auto x, auto w1, auto b1, auto w2, auto w3, auto b3) {
      return linear(tanh(linear(relu(linear(x, w1, b1)), w2)), w3, b3);
    };
    t.check(tree, t.input(l, m, k), t.input(h, k), t.input(h), t.input(k, h), t.input(n, k), t.input(n));
  });
  trials("a gate and a residual in bfloat16", [](Trial& t) {
    const auto [m, k, h] = t.sizes<3>();
    const auto tree = [](auto x, auto gate, auto up, auto down) {
      return x + linear(sigmoid(linear(x, gate)) * linear(x, up), down);
    };
    const auto input = [&t](auto... shape) { return t.drawn_from<bfloat16>(slight, shape...); };
    t.check(tree, input(m, k), input(h, k), input(h, k), input(k, h));
  });
  trials("batched, around a softmax", [](Trial& t) {
    const auto [l, m, k, n] = t.sizes<4>(2);
    const auto tree = [](auto q, auto keys, auto v) { return matmul(softmax(matmul(q, keys.t())), v); };
    t.check(tree, t.drawn_from<float>(slight, l, m, k), t.drawn_from<float>(slight, t.or_one(l), n, k),
            t.input(t.or_one(l), n, 1 + t.below(9)));
  });
}

}  // namespace
}  // namespace sinter::test
