// Fusion never changes the answer: row stages, named and spelled out.

#include "support/trials.hpp"

namespace sinter::test {
namespace {

TEST_CASE("named row operations") {
  trials("softmax", [](Trial& t) {
    const auto [l, m, n] = t.sizes<3>();
    if (t.one_in(2)) return t.check([](auto x) { return softmax<1>(x); }, t.input(l, m, n));
    t.check([](auto x) { return softmax(x); }, t.input(l * m, n));
  });
  trials("log_softmax of a sum, in bfloat16", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    t.check([](auto x, auto mask) { return log_softmax(x + mask); }, t.input<bfloat16>(m, n),
            t.input<bfloat16>(t.or_one(m), t.or_one(n)));
  });
  trials("layer_norm and a residual", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    const Index length = t.or_one(n);
    t.check([](auto x, auto w, auto b, auto r) { return r + layer_norm(x, w, b, 0.25); }, t.input(t.or_one(m), length),
            t.input(length), t.input(length), t.input(m, n));
  });
  trials("rms_norm of gathered rows", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    t.check([](auto table, auto ids, auto w) { return rms_norm(take<0>(table, ids), w, 0.5); }, t.input<double>(3, n),
            t.indices(3, m), t.input<double>(n));
  });
}

TEST_CASE("rows that the user spelled out") {
  trials("softmax, or only its type", [](Trial& t) {
    t.without_empty_axes();
    const auto [m, n] = t.sizes<2>();
    const auto x = t.input(m, n);
    const auto tree = [](auto a, auto b) {
      return exp(a - max<-1>(a, keepdims)) / sum<-1>(exp(b - max<-1>(b, keepdims)), keepdims);
    };
    t.check(tree, x, t.one_in(2) ? x : t.input(t.or_one(m), t.one_in(2) ? n : 1 + t.below(200)));
  });
  trials("layer norm", [](Trial& t) {
    const auto [l, m, n] = t.sizes<3>();
    const auto tree = [](auto x, auto w) {
      return (x - mean<-1>(x, keepdims)) * rsqrt(biased_var<-1>(x, keepdims) + 0.25) * w;
    };
    t.check(tree, t.input(l, m, n), t.input(t.or_one(m), t.or_one(n)));
  });
  trials("a vector and its sum, as two results", [](Trial& t) {
    const auto [n] = t.sizes<1>();
    t.check([](auto x, auto y) { return std::tuple{x - sum(y), x > sum(y)}; }, t.input<std::int64_t>(n),
            t.input<std::int64_t>(t.one_in(2) ? n : t.below(100)));
  });
}

TEST_CASE("rows that end in a reduction") {
  trials("cosine similarity", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    const auto tree = [](auto a, auto b, auto c) { return c + sum<-1>(a * b) / sqrt(sum<-1>(a * a) * sum<-1>(b * b)); };
    t.check(tree, t.input(m, n), t.input(t.or_one(m), t.or_one(n)), t.input(t.or_one(m)));
  });
  trials("cross entropy", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    t.check([](auto x, auto p) { return -sum<-1>(p * log_softmax(x), keepdims); }, t.input(m, t.or_one(n)),
            t.input(t.or_one(m), n));
  });
  trials("positions in rows of two lengths", [](Trial& t) {
    t.without_empty_axes();
    const auto [m, n] = t.sizes<2>();
    t.check([](auto a, auto b) { return argmax<-1>(a) - argmax<-1>(b); }, t.input(m, n),
            t.input(m, t.one_in(2) ? n : 1 + t.below(70)));
  });
}

TEST_CASE("a row stage under another stage") {
  trials("column sums", [](Trial& t) {
    const auto [l, m, n] = t.sizes<3>();
    t.check([](auto a, auto b) { return sum<0>(sum<-1>(a) * sum<-1>(b)); }, t.input(l, m, n),
            t.input(l, m, t.below(9)));
  });
}

}  // namespace
}  // namespace sinter::test
