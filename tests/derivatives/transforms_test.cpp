// jvp and grad: nested, inside losses, and misused.

#include <tuple>

#include "autograd/finite_differences.hpp"
#include "support/reference.hpp"

namespace sinter::test::transforms {

using Vector = Tensor<double, 1, Device>;

Vector vector_of(const Values& list) { return from_vector<double>(list, {list.size()}, device); }

/// The network of tests/reference/derivatives.py.
struct Network {
  static Values expected(const std::string& name) { return reference_row("derivatives.txt", name); }

  template <class X>
  auto operator()(const X& p) const {
    return linear(tanh(linear(p, w1, b1)), w2);
  }
  auto energy() const {
    return [this](const auto& p) { return sum(square((*this)(p))); };
  }
  static Tensor<double, 2, Device> along(Index axis) {
    return broadcast_to(select<0>(eye<double>(2, device), axis), {4, 2});
  }

  /// Compares a result, and the gradients of a loss on it, with PyTorch's.
  void check(const std::string& name, const Variable<double, 2, Device>& result) const {
    check_close(result, expected(name), 1e-12);
    Variable(mean(square(result))).backward();
    check_close(x.grad(), expected(name + ".x"), 1e-12);
    check_close(w1.grad(), expected(name + ".w1"), 1e-12);
    check_close(b1.grad(), expected(name + ".b1"), 1e-12);
    check_close(w2.grad(), expected(name + ".w2"), 1e-12);
  }

  Variable<double, 2, Device> x = parameter(from_vector<double>(expected("x"), {4, 2}, device));
  Variable<double, 2, Device> w1 = parameter(from_vector<double>(expected("w1"), {5, 2}, device));
  Variable<double, 1, Device> b1 = parameter(vector_of(expected("b1")));
  Variable<double, 2, Device> w2 = parameter(from_vector<double>(expected("w2"), {1, 5}, device));
};

TEST_CASE("the residual of a heat equation trains as in PyTorch") {
  const Network u;
  const auto with_slope = [&](const auto& p) { return jvp(u, p, u.along(0)); };
  const auto [first, second] = jvp(with_slope, u.x, u.along(0));
  check_equal(first.second, values(second.first));
  u.check("residual", jvp(u, u.x, u.along(1)).second - second.second);
}

TEST_CASE("forces from an energy train as in PyTorch, and add to no gradient by themselves") {
  const Network u;
  const Variable forces = grad(u.energy(), u.x);
  check_equal(u.x.grad(), Values(8, 0));
  check_equal(u.w1.grad(), Values(10, 0));
  u.check("forces", forces);
}

TEST_CASE("jvp and grad nest in every order") {
  const Network u;
  const auto forces = [&](const auto& p) { return grad(u.energy(), p); };
  SUBCASE("a jvp of a grad") { u.check("curvature", jvp(forces, u.x, u.along(0)).second); }
  SUBCASE("a grad of a grad") {
    u.check("curvature", grad([&](const auto& p) { return sum(forces(p) * u.along(0)); }, u.x));
  }
  SUBCASE("a grad of a jvp") {
    u.check("curvature", grad([&](const auto& p) { return jvp(u.energy(), p, u.along(0)).second; }, u.x));
  }
}

TEST_CASE("an untracked x gives row-major tensors") {
  const Vector x = vector_of({1, 2, 3});
  const auto [y, dy] = jvp([](const auto& p) { return p * p; }, x, vector_of({1, 0, -1}));
  const auto slopes = grad([](const auto& p) { return sum(p); }, x);
  static_assert(std::same_as<decltype(dy), const Vector> && std::same_as<decltype(slopes), const Vector>);
  check_equal(y, {1, 4, 9});
  check_equal(dy, {2, 0, -6});
  check_equal(slopes, {1, 1, 1});
  const auto unmoved = grad([](const auto& p) { return sum(detach(p)); }, x);
  check_equal(unmoved, {0, 0, 0});
  CHECK_EQ(unmoved.strides()[0], 1);
}

TEST_CASE("an inner function that uses the outer argument does not confuse the two directions") {
  const Vector one = vector_of({1});
  // x * d/dy (x y) is x * x.
  const auto f = [&](const auto& x) { return x * jvp([&](const auto& y) { return x * y; }, one, one).second; };
  const auto g = [&](const auto& x) { return x * grad([&](const auto& y) { return y * x; }, one); };
  check_equal(jvp(f, vector_of({3}), one).second, {6});
  check_equal(grad(g, vector_of({3})), {6});
}

TEST_CASE("the Hessian of cross entropy") {
  const Tensor label = scalar<Index>(1, device);
  const auto slopes = [&](const auto& z) { return grad([&](const auto& p) { return cross_entropy(p, label); }, z); };
  const Vector logits = vector_of({0, std::log(3.0)});
  check_close(jvp(slopes, logits, vector_of({1, 0})).second, {0.1875, -0.1875}, 1e-14);
  check_close(jvp(slopes, logits, vector_of({0, 1})).second, {-0.1875, 0.1875}, 1e-14);
}

TEST_CASE("grad calls its function once, and keeps what that read") {
  const Variable x = parameter(vector_of({2}));
  const Variable w = parameter(vector_of({3}));
  int calls = 0;
  Vector scale = vector_of({5});
  const auto f = [&](const auto& p) {
    ++calls;
    return p * p * w * scale;
  };
  const Variable slope = grad(f, x);
  SUBCASE("though its variables are rebound") {
    scale = vector_of({100});
    slope.backward();
    check_equal(x.grad(), {30});
    check_equal(w.grad(), {20});
    CHECK_EQ(calls, 1);
    check_throws<ValueError>([&] { slope.backward(); }, {"freed by an earlier backward"});
  }
  SUBCASE("and refuses it once it has been written") {
    w.value().assign(0);
    check_throws<StaleError>([&] { slope.backward(); }, {"written"});
    check_equal(x.grad(), {0});
  }
}

TEST_CASE("grad refuses what was written before its function returned, or before backward") {
  const Vector factor = vector_of({2});
  const auto rewrites = [&](const auto& p) {
    const Variable h = p * track(factor);
    factor.assign(3);
    return eval(h * track(factor));
  };
  check_throws<StaleError>([&] { grad(rewrites, vector_of({1})); }, {"written"});

  const Variable weight = parameter(vector_of({1}));
  const Variable loss = grad([&](const auto& p) { return p * p * factor; }, track(vector_of({1}))) * weight;
  factor.assign(5);
  check_throws<StaleError>([&] { loss.backward(); }, {"written"});
  check_equal(weight.grad(), {0});
}

TEST_CASE("a tangent does not share the memory of the direction") {
  const Vector direction = vector_of({1});
  const Vector tangent = jvp([](const auto& p) { return p + 1; }, vector_of({2}), direction).second;
  direction.assign(7);
  check_equal(tangent, {1});
}

TEST_CASE("the derivatives of a power end in 0") {
  const Vector ones = vector_of({1, 1});
  const auto slope = [&](const auto& f) { return [&, f](const auto& p) { return jvp(f, p, ones).second; }; };
  const auto squared = [](const auto& p) { return pow(p, 2); };
  const Variable x = parameter(vector_of({0, -3}));
  const Variable second = slope(slope(squared))(x);
  check_equal(second, {2, 2});
  Variable(sum(second)).backward();
  check_equal(x.grad(), {0, 0});
}

TEST_CASE("a long loop inside grad needs no stack") {
  const int steps = on_cuda ? 20 : 20000;
  const Variable x = parameter(vector_of({1}));
  const auto f = [&](const auto& p) {
    Variable h = p;
    for (int i = 0; i < steps; ++i) h = h + p;
    return h * h;
  };
  const Variable slope = grad(f, x);
  slope.backward();
  check_equal(slope, {2.0 * (steps + 1) * (steps + 1)});
  check_equal(x.grad(), values(slope));
}

TEST_CASE("tangents of 16-bit values are float inside an expression") {
  // The squares and their tangents overflow float16.
  const auto f = [](const auto& p) { return sum(square(p * p) / 8192) / 8192; };
  const Variable x = parameter(full<float16>({2}, 512, device));
  const Variable slopes = grad(f, x);
  check_equal(slopes, {8, 8});
  check_equal(jvp(f, x, ones<float16>({2}, device)).second, {16});
  Variable(sum(slopes)).backward();
  check_equal(x.grad(), {3.0 / 64, 3.0 / 64});
}

struct Cubed {
  SINTER_FN double operator()(double x) const { return x * x * x; }
  SINTER_FN double derivative(double x) const { return 3 * x * x; }
};

struct Capped {
  SINTER_FN double operator()(double score, Index query, Index key) const {
    return score * score + static_cast<double>(query * key);
  }
  SINTER_FN double derivative(double score, Index /*query*/, Index /*key*/) const { return 2 * score; }
};

TEST_CASE("the user's functors have a first derivative, and a second is never taken for 0") {
  const Variable w = parameter(vector_of({2}));
  const Vector one = vector_of({1});
  check_equal(grad([&](const auto& p) { return elementwise(Cubed{}, p * w); }, one), {24});
  const auto inner = [&](const auto& x) {
    return jvp([&](const auto& p) { return eval(elementwise(Cubed{}, p * w)) * x; }, one, one).second;
  };
  const Variable slope = jvp(inner, track(one), one).second;
  check_throws<ValueError>([&] { slope.backward(); }, {"second derivative"});

  const Variable q = weights({3, 2});
  const auto attended = [](const auto& p) { return sum(attention(p, p, p, causal, scores_through(Capped{}))); };
  Variable(attended(q)).backward();
  check_close(grad(attended, q.value()), values(q.grad()), 1e-12);
}

TEST_CASE("jvp and grad refuse wrong shapes, and take empty tensors") {
  const auto doubled = [](const auto& p) { return p + p; };
  check_throws<ShapeError>([&] { jvp(doubled, vector_of({1, 2}), vector_of({1})); }, {"jvp", "[1] for [2]"});
  check_throws<ShapeError>([&] { grad(doubled, vector_of({1, 2})); }, {"grad", "one element", "[2]"});
  CHECK_EQ(grad([](const auto& p) { return sum(p + p); }, vector_of({})).numel(), 0);
}

TEST_CASE("a captured step trains on derivatives") {
  const Network u;
  const auto step = capture(device, [&] {
    for (const auto& trainable : inputs(u.x, u.w1, u.b1, u.w2)) trainable->clear_gradient();
    Variable(mean(square(grad(u.energy(), u.x)))).backward();
  });
  u.w1.grad().assign(not_a_number);
  step();
  check_close(u.w1.grad(), u.expected("forces.w1"), 1e-12);
}

}  // namespace sinter::test::transforms
