// flip, roll, pad, unfold, tril and triu, and lists of parts: against plain loops, inside every kind of stage.

#include "autograd/finite_differences.hpp"
#include "support/mirrored.hpp"
#include "support/trials.hpp"

namespace sinter::test::layout_cases {
namespace {

/// Element i along an axis of this size is element `source(i)` of x, or `fill` where x has none.
template <class Source>
plain::Array picked(const plain::Array& x, int axis, Index size, Source source, double fill = 0) {
  const plain::Array rows = x.swapped(axis, -1);
  const Index length = rows.shape.back();
  Sizes shape = rows.shape;
  shape.back() = size;
  std::vector<plain::Number> cells;
  for (Index cell = 0; cell < plain::count(shape); ++cell) {
    const Index i = source(cell % size);
    cells.push_back(i >= 0 && i < length ? rows.cells[cell / size * length + i] : plain::Number{fill, 0});
  }
  return plain::Array(shape, cells).swapped(axis, -1);
}

template <int... Axes>
plain::Array flip(plain::Array x) {
  for (const int axis : std::vector<int>{Axes...}) {
    const Index length = x.shape[x.axis(axis)];
    x = picked(x, axis, length, [&](Index i) { return length - 1 - i; });
  }
  return x;
}

template <int Axis>
plain::Array roll(const plain::Array& x, Index shift) {
  const Index length = x.shape[x.axis(Axis)];
  return picked(x, Axis, length, [&](Index i) { return ((i - shift) % length + length) % length; });
}

template <int Axis>
plain::Array pad(const plain::Array& x, Index before, Index after, double value = 0) {
  return picked(x, Axis, before + x.shape[x.axis(Axis)] + after, [&](Index i) { return i - before; }, value);
}

template <int Axis>
plain::Array unfold(const plain::Array& x, Index size, Index step) {
  const int axis = x.axis(Axis);
  plain::Layout windows = x.layout();
  windows.shape.push_back(size);
  windows.strides.push_back(windows.strides[axis]);
  windows.shape[axis] = (x.shape[axis] - size) / step + 1;
  windows.strides[axis] *= step;
  return x.read(windows);
}

plain::Array between_diagonals(plain::Array x, Index lowest, Index highest) {
  const Index columns = x.shape.back();
  for (Index cell = 0; cell < std::ssize(x.cells); ++cell) {
    const Index diagonal = cell % columns - cell / columns % x.shape[x.axis(-2)];
    if (diagonal < lowest || diagonal > highest) x.cells[cell] = {};
  }
  return x;
}
plain::Array tril(const plain::Array& x, Index k) { return between_diagonals(x, INT64_MIN, k); }
plain::Array triu(const plain::Array& x, Index k) { return between_diagonals(x, k, INT64_MAX); }

using sinter::flip;
using sinter::pad;
using sinter::roll;
using sinter::tril;
using sinter::triu;
using sinter::unfold;

/// What to add to one end of an axis, which may cut up to half of it off.
Index margin(Trial& t, Index length) { return t.one_in(4) ? -t.below(length / 2 + 1) : t.below(t.one_in(4) ? 40 : 5); }
Index any_shift(Trial& t, Index length) { return t.below(4 * length + 3) - 2 * length - 1; }

TEST_CASE("pad and roll of any layout") {
  trials("a pad of a pad of a map", [](Trial& t) {
    const auto [l, m, n] = t.sizes<3>(0.1);
    t.check([a = margin(t, m), b = margin(t, m), c = margin(t, n), d = margin(t, n)](
                auto x, auto y) { return pad<-1>(pad<1>(x - y, a, b, 0.5), c, d, -inf); },
            t.input(l, m, n), t.input(t.or_one(m), t.or_one(n)));
  });
  trials("a roll of a roll, in bfloat16", [](Trial& t) {
    const auto [m, n] = t.sizes<2>();
    t.check([a = any_shift(t, m), b = any_shift(t, n)](auto x) { return roll<0>(roll<1>(x, b), a); },
            t.input<bfloat16>(m, n));
  });
  trials("views of a roll of two pads of one axis, in int64_t", [](Trial& t) {
    const auto [m, n] = t.sizes<2>(0.2);
    t.check([a = margin(t, n), shift = any_shift(t, m), step = 1 + t.below(3), m = m](
                auto x) { return flip<0>(slice<0>(roll<0>(pad<1>(pad<1>(x, a, 0, 7), 1, 2), shift), 0, m, step).t()); },
            t.input<Index>(m, n));
  });
}

TEST_CASE("flip, unfold and the triangles of any layout") {
  trials("a band of a flipped map", [](Trial& t) {
    const auto [l, m, n] = t.sizes<3>();
    t.check([low = t.below(m + 2) - m, high = t.below(n + 2) - 1](
                auto x, auto y) { return triu(tril(flip<0, -1>(x + y), high), low); },
            t.input(l, m, n), t.input(t.or_one(n)));
  });
  trials("windows of windows", [](Trial& t) {
    const auto [l, m, n] = t.sizes<3>(0.1);
    t.check([h = std::min(m, t.below(4)), w = std::min(n, 1 + t.below(5)), a = 1 + t.below(3),
             b = 1 + t.below(7)](auto x) { return unfold<2>(unfold<1>(x, h, a), w, b); },
            t.input(l, m, n));
  });
}

TEST_CASE("they join reductions, rows and products") {
  trials("the sums of the windows of a pad", [](Trial& t) {
    const auto [m, n] = t.sizes<2>(0.2);
    const Index size = 1 + t.below(9);
    t.check([size, before = t.below(size + 1), step = 1 + t.below(3)](
                auto x) { return sum<-1>(unfold<1>(pad<1>(x, before, size - before), size, step)); },
            t.input(m, n));
  });
  trials("the flipped softmax of a roll", [](Trial& t) {
    t.without_specials();
    const auto [m, n] = t.sizes<2>(0.5);
    t.check([shift = any_shift(t, n)](auto x) { return flip<0, 1>(softmax(roll<1>(x, shift))); }, t.input(m, n));
  });
  trials("windows times a flipped matrix", [](Trial& t) {
    t.without_specials();
    const auto [m, k, n] = t.sizes<3>();
    t.check([size = k, step = 1 + t.below(3)](auto x, auto w) { return matmul(unfold<0>(x, size, step), flip<0>(w)); },
            t.input(m + k), t.input(k, n));
  });
  trials("a pad times a matrix", [](Trial& t) {
    t.without_specials();
    const auto [m, k, n] = t.sizes<3>();
    t.check([](auto x, auto w) { return matmul(pad<1>(x, 1, 2, 1), w); }, t.input(m, k), t.input(k + 3, n));
  });
}

TEST_CASE("they take no stage of their own, and leave their operand alone") {
  const Tensor x = reshape(arange<float>(6, device), {2, 3});
  static_assert(stage_count<decltype(sum(unfold<1>(pad<0>(pad<1>(x * 2, 1, 1), 1, 1), 3, 1)))> == 1);
  static_assert(stage_count<decltype(softmax(tril(flip<0>(roll<0>(roll<1>(x, 1), 1)))))> == 1);
  static_assert(stage_count<decltype(flip<1>(softmax(x)))> == 1);
  static_assert(stage_count<decltype(pad<1>(relu(matmul(x, x.t())), 1, 1))> == 2);
  CHECK_EQ(explain(pad<1>(x, 1, 1)).find("1. map pad(shifted(a), position)"), 0);
  const Tensor flipped = flip<1>(x);
  flipped.assign(0);
  check_equal(x, {0, 1, 2, 3, 4, 5});
  check_equal(slice<1>(x, -2), {1, 2, 4, 5});
  check_equal(reshape(flip<0>(tril(x)), {6}), {3, 4, 0, 0, 0, 0});
  check_equal(pad<0>(slice<0>(x, 2), 1, 0, 7), {7, 7, 7});
}

TEST_CASE("their gradients, at random options") {
  for (std::uint64_t seed = 0; seed < (on_cuda ? 3 : 24); ++seed) {
    Trial t(seed);
    const Index m = 1 + t.below(3);
    const Index n = 1 + t.below(7);
    const Variable x = weights({m, n});
    const Index before = t.below(5) - n / 2;
    const Index after = t.below(5) - n / 2;
    const Index shift = any_shift(t, m);
    const Index size = 1 + t.below(n);
    const Index step = 1 + t.below(3);
    INFO("seed ", seed);
    if (before + n + after > 0) check_gradients(inputs(x), [&] { return pad<1>(roll<0>(x, shift), before, after, 2); });
    check_gradients(inputs(x), [&] { return tril(flip<0, 1>(x) * x, step - 2); });
    check_gradients(inputs(x), [&] { return unfold<0>(flip<1>(x).t(), size, step); });
  }
}

TEST_CASE("the gradient of a 16-bit pad, and of a flip that is a parameter's only use") {
  const Variable x = parameter(from_vector<bfloat16>({bfloat16(1), bfloat16(2), bfloat16(3)}, {3}, device));
  const Variable y = flip<0>(x);
  CHECK_EQ(y.strides()[0], 1);
  Variable(sum(pad<0>(y, 1, -1) * x.value())).backward();
  check_equal(x.grad(), {0, 3, 2});
}

TEST_CASE("unbind gives a list, which concat and stack take") {
  const Tensor x = reshape(arange<double>(6, device), {2, 3});
  const std::vector<Tensor<double, 1, Device>> columns = unbind<1>(x);
  CHECK_EQ(columns[2].data(), x.data() + 2);
  check_equal(concat<0>(columns), {0, 3, 1, 4, 2, 5});
  check_equal(stack<-1>(columns), {0, 1, 2, 3, 4, 5});
  check_equal(concat<1>(std::vector{-x, -slice<1>(x, 3), -slice<1>(x, 2)}), {0, -1, -2, -2, -3, -4, -5, -5});
  CHECK(unbind<0>(slice<0>(x, 2)).empty());

  const Variable w = weights({2, 3});
  check_gradients(inputs(w), [&] {
    std::vector<Row> steps = unbind<1>(w);
    steps.emplace_back(steps[0] * steps[1]);
    steps.push_back(track(columns[1]));
    steps.push_back(steps[0]);
    return stack<1>(steps);
  });
}

TEST_CASE("they refuse what does not fit") {
  const Tensor x = ones<float>({2, 3}, device);
  check_throws<ValueError>([&] { unfold<1>(x, 2, 0); }, {"unfold", "step", "not 0"});
  check_throws<ShapeError>([&] { unfold<1>(x, 4, 1); }, {"unfold", "window of 4", "axis 1 of [2, 3]"});
  check_throws<ShapeError>([&] { pad<1>(x, -2, -2); }, {"pad", "-2 before and -2 after", "[2, 3]"});
  check_throws<ShapeError>([&] { pad<1>(x, INT64_MAX, 1); }, {"pad", "too many"});
  check_throws<ValueError>([&] { pad<0>(cast<std::uint8_t>(x), 1, 1, 256); }, {"pad", "256"});
  check_throws<ValueError>([&] { stack<0>(std::vector<Tensor<double, 1, Device>>{}); }, {"stack", "empty"});
  check_throws<ShapeError>([&] { concat<0>(std::vector{x, x.t()}); }, {"concat", "[2, 3] and [3, 2]"});
  check_throws<ShapeError>([&] { stack<0>(std::vector{x, x.t()}); }, {"stack", "[2, 3] and [3, 2]"});
}

}  // namespace
}  // namespace sinter::test::layout_cases
