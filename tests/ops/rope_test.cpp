// rope: against plain loops in long double, under views and inside other stages.

#include "support/mirrored.hpp"
#include "support/trials.hpp"

namespace sinter::test::rope_cases {
namespace {

template <detail::TensorLike X, class P>
auto turned(const X& x, const P& positions, double base, bool interleaved) {
  return rope(x, positions, {.base = base, .interleaved = interleaved});
}

plain::Array turned(const plain::Array& x, const plain::Array& positions, double base, bool interleaved) {
  const plain::Array where = broadcast_to(unsqueeze<-1>(positions), x.shape);
  const Index width = x.shape.back();
  plain::Array y = x;
  for (Index row = 0; row < std::ssize(x.cells); row += width) {
    for (Index pair = 0; pair < width / 2; ++pair) {
      const Index first = row + (interleaved ? 2 * pair : pair);
      const Index second = first + (interleaved ? 1 : width / 2);
      const long double angle = where.cells[row].value * std::pow<long double>(base, -2.0L * pair / width);
      const auto sine = static_cast<double>(std::sin(angle));
      const auto cosine = static_cast<double>(std::cos(angle));
      const auto [a, error_of_a] = x.cells[first];
      const auto [b, error_of_b] = x.cells[second];
      // The sine and the cosine have a few roundings each, and so has the angle, which is a double.
      const double relative = 3 * plain::rounding.summed + 0x1p-49 * std::abs(static_cast<double>(angle));
      const double error = error_of_a + error_of_b + (std::abs(a) + std::abs(b)) * relative;
      y.cells[first] = plain::rounded(a * cosine - b * sine, error);
      y.cells[second] = plain::rounded(b * cosine + a * sine, error);
    }
  }
  return y;
}

TEST_CASE("rope of any layout, at positions up to a million") {
  trials("rope", [](Trial& t) {
    const auto [l, m, n] = t.sizes<3>(0.5);
    t.without_specials();
    t.check([interleaved = t.one_in(2)](auto x, auto p) { return turned(x, p, 1e5, interleaved); },
            t.input(l, m, 2 * n), t.drawn_from<Index>({-10, 1'000'000, 1}, t.or_one(l), t.or_one(m)));
  });
  trials("rope in double", [](Trial& t) {
    const auto [m, n] = t.sizes<2>(0.2);
    t.without_specials();
    t.check([interleaved = t.one_in(2)](auto x, auto p) { return turned(x, p, 500, interleaved); },
            t.input<double>(m, 2 * n), t.drawn_from<std::int32_t>({0, 5000, 1}, m));
  });
}

TEST_CASE("rope under views, and inside other stages") {
  trials("a slice of a rope in bfloat16, transposed", [](Trial& t) {
    const auto [m, n] = t.sizes<2>(0.5);
    t.without_specials();
    t.check([interleaved = t.one_in(2), begin = t.below(n + 1), end = 2 * n, step = 1 + t.below(3)](
                auto x, auto p) { return slice<1>(turned(x, p + p, 1e4, interleaved), begin, end, step).t(); },
            t.input<bfloat16>(m, 2 * n), t.input<Index>(m));
  });
  trials("the sums of a rope of a map", [](Trial& t) {
    const auto [m, n] = t.sizes<2>(0.5);
    t.without_specials();
    t.check([interleaved = t.one_in(2)](auto x, auto p) { return sum<0>(turned(-x, p, 1e4, interleaved)); },
            t.input(m, 2 * n), t.input<Index>(m));
  });
}

TEST_CASE("rope of one token is right for every sequence") {
  const Tensor x = from_vector<float>({1, 2, 3, 4, -1, 0, 1, 2}, {2, 1, 1, 4}, device);
  const Values expected{-1.413353, 1.879118, -2.828857, 4.058191, 0.848873, -0.059991, -1.131113, 1.9991};
  check_close(rope(x, full<Index>({1}, 3, device)), expected, 1e-6);
  check_close(rope(x, scalar<Index>(3, device)), expected, 1e-6);
}

TEST_CASE("rope takes no stage of its own") {
  const Tensor qkv = reshape(arange<float>(24, device), {1, 3, 8});
  const Tensor position = full<Index>({1}, 5, device);
  const auto q = rope(transpose<0, 1>(slice<1>(qkv, 1, 3)), position + 1);
  static_assert(stage_count<decltype(q * 2)> == 1);
  static_assert(stage_count<decltype(softmax(q))> == 1);
  static_assert(stage_count<decltype(rope(qkv * 2, position))> == 2);
  CHECK_EQ(explain(q).find("\n2. "), std::string::npos);
  const plain::Array expected = turned(transpose<0, 1>(slice<1>(mirror(qkv), 1, 3)), plain::Array(6), 1e4, false);
  check_close(softmax(q), values_of(softmax(expected)));
  check_close(reshape(q, {16}), values_of(expected));
}

TEST_CASE("rope refuses what it cannot pair or place") {
  const Tensor x = ones<float>({2, 4}, device);
  const Tensor positions = arange<Index>(2, device);
  check_throws<ShapeError>([&] { rope(slice<1>(x, 0, 3), positions); }, {"rope", "even", "[2, 3]"});
  check_throws<ShapeError>([&] { rope(slice<0>(x, 0, 1), positions); }, {"rope", "broadcast", "[2] to [1]"});
  check_throws<ValueError>([&] { rope(x, positions, {.base = 0}); }, {"rope", "base", "not 0"});
  check_throws<ValueError>([&] { rope(x, positions, {.base = inf}); }, {"rope", "base"});
}

}  // namespace
}  // namespace sinter::test::rope_cases
