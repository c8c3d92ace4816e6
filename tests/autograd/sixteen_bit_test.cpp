// A 16-bit expression, plain or tracked, gives the float result rounded, however it is cut into stages. The inputs
// reach both ends of float16's range, so that values on the way do not fit it.

#include <functional>

#include "sinter/nn.hpp"
#include "support/mirrored.hpp"
#include "support/trials.hpp"

namespace sinter::test {
namespace {

/// Checks that each value is what some number within its error of the expected one rounds to.
template <class T>
void check_rounded(const Values& actual, const std::vector<plain::Number>& expected) {
  REQUIRE_EQ(actual.size(), expected.size());
  std::string problem;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const auto [value, error] = expected[i];
    if (actual[i] >= T(value - error) && actual[i] <= T(value + error)) continue;
    problem = detail::text({"element ", i, " is ", actual[i], ", not ", value, " within ", error});
  }
  CHECK_EQ(problem, "");
}

/// Distinct magnitudes between a quarter of `scale` and twice it, so that no maximum has a tie.
template <class T>
Tensor<T, 2, Device> spread(Dice& dice, Index rows, Index columns, double scale) {
  std::vector<T> elements;
  while (std::ssize(elements) < rows * columns) {
    const T next = scale * static_cast<double>(32 + dice.below(220)) / (dice.one_in(2) ? 128 : -128);
    const auto is_taken = [&](T other) { return std::abs(other) == std::abs(next); };
    if (std::none_of(elements.begin(), elements.end(), is_taken)) elements.push_back(next);
  }
  return from_vector<T>(elements, {rows, columns}, device);
}

using PlainTree = std::function<plain::Array(const plain::Array&, const plain::Array&)>;

/// The gradient of the weighted sum of a tree along one of its two inputs, by central differences in double.
std::vector<plain::Number> plain_gradient(const PlainTree& tree, std::array<plain::Array, 2> inputs, int which,
                                          const plain::Array& weights, double share_of_largest) {
  const auto total = [&] { return plain::sum(tree(inputs[0], inputs[1]) * weights).cells[0].value; };
  std::vector<plain::Number> slopes;
  double largest = 0;
  for (plain::Number& cell : inputs[which].cells) {
    const double x = cell.value;
    const double step = std::abs(x) * 0x1p-20;
    cell.value = x + step;
    const double above = total();
    cell.value = x - step;
    slopes.push_back({(above - total()) / (2 * step), 0});
    cell.value = x;
    largest = std::max(largest, std::abs(slopes.back().value));
  }
  for (plain::Number& slope : slopes) slope.error = share_of_largest * largest;
  return slopes;
}

/// How far float may take a gradient, as a share of its largest element. The gradient is an operand of a product's
/// derivative, where a GPU may round it to 11 bits.
constexpr double float_noise = 0x1p-15;
constexpr double product_noise = on_cuda ? 0x1p-9 : float_noise;

/// `tree(a, b, scale)` takes two square matrices of about that scale, and gives a matrix of about 1.
template <class T, class Tree>
void check_tree(const char* name, Tree tree, double noise = float_noise) {
  const double far = std::same_as<T, float16> ? 0x1p15 : 0x1p30;
  std::uint64_t seed = 0;
  for (const double scale : {1.0, far, 8 / far, 1.0, far, 8 / far}) {
    INFO(std::string(name), " in ", std::string(detail::element_name<T>()), ", at a scale of ", scale);
    Dice dice(++seed);
    plain::rounding = {0x1p-23, 0x1p-23, 0x1p-126};
    const Index size = 3 + dice.below(4);
    const Tensor a = spread<T>(dice, size, size, scale);
    const Tensor b = spread<T>(dice, size, size, scale);
    const plain::Array expected = tree(mirror(a), mirror(b), scale);
    check_rounded<T>(values(tree(a, b, scale)), expected.cells);

    const Variable p = parameter(a);
    const Variable q = parameter(b);
    const Variable result = tree(p, q, scale);
    check_rounded<T>(values(result), expected.cells);
    const Tensor weights = spread<T>(dice, result.shape()[0], result.shape()[1], scale);
    Variable(sum(result * weights)).backward();
    const PlainTree at_scale = [&](const plain::Array& x, const plain::Array& y) { return tree(x, y, scale); };
    check_rounded<T>(values(p.grad()), plain_gradient(at_scale, {mirror(a), mirror(b)}, 0, mirror(weights), noise));
    check_rounded<T>(values(q.grad()), plain_gradient(at_scale, {mirror(a), mirror(b)}, 1, mirror(weights), noise));
  }
}

template <class T>
void check_reductions_and_products() {
  check_tree<T>("reductions that are broadcast back", [](auto a, auto b, double /*scale*/) {
    return (a * b - mean<0>(a * b, keepdims)) / max<0>(abs(a * b), keepdims);
  });
  check_tree<T>(
      "a row operation after a product",
      [](auto a, auto b, double scale) { return softmax(matmul(a, b) / (scale * scale)); }, product_noise);
}

TEST_CASE("16-bit trees give the float result rounded") {
  check_reductions_and_products<float16>();
  check_reductions_and_products<bfloat16>();
  check_tree<float16>(
      "a sum of products under an activation",
      [](auto a, auto b, double scale) {
        const double unit = 1 / (scale * scale);
        return tanh(unit * matmul(a, b.t()) - unit * matmul(b, a) + select<0>(b, 0) / scale);
      },
      product_noise);
  check_tree<float16>(
      "a product that is used twice",
      [](auto a, auto b, double scale) {
        const auto z = matmul(a, b);
        return z / (scale * scale) * sigmoid(z.t() / (scale * scale));
      },
      product_noise);
  check_tree<float16>("a concat and a scan", [](auto a, auto b, double scale) {
    return cumsum<0>(concat<0>(a * b, a, square(b)).t()) / (scale * scale + scale);
  });
  check_tree<float16>("a norm and a variance", [](auto a, auto b, double scale) {
    return rms_norm(a * b, select<0>(b, 1), 0.0) * rsqrt(var<0>(a * a, keepdims)) * scale;
  });
}

TEST_CASE("the scores of a 16-bit attention are float") {
  const Tensor q = full<float16>({1, 1}, 300, device);
  check_equal(attention(q, q, q), {300});
  check_equal(attention(q, -q, q), {300});
  const Variable p = parameter(q);
  const Variable mixed = attention(p, -p, p);
  check_equal(mixed, {300});
  mixed.backward();
  check_equal(p.grad(), {1});

  const Tensor keys = from_vector<bfloat16>({512, 0, 512, 1}, {2, 2}, device);
  check_close(attention(ones<bfloat16>({1, 2}, device), keys, from_vector<bfloat16>({0, 1}, {2, 1}, device)), {0.668},
              1e-4);

  // The host takes so many scores in blocks. Their weights are subnormal in float16, and may be rounded to its 11 bits.
  const Tensor many = full<float16>({500000, 1}, 300, device);
  check_close(attention(q, many, many), {300}, 0x1p-10);
  check_close(attention(q, many, many) * 1000 / 1000, {300}, 0x1p-10);
}

TEST_CASE("a 16-bit product is rounded once, whatever a GEMM takes in") {
  for (const Index size : {1, 8}) {
    const Tensor x = full<float16>({size, size}, 256, device);
    const Tensor w = full<float16>({size, size}, 320 / size, device);
    const Tensor biases = full<float16>({size + 1}, -32768, device);
    const Values expected(static_cast<std::size_t>(size * size), 49152);
    check_equal(linear(x, w, slice<0>(biases, 0, size)), expected);
    check_equal(relu(linear(x, w, slice<0>(biases, 1, size + 1))), expected);
    check_equal(matmul(x, w) - 128 * x, expected);
    check_equal(matmul(x * x / 256, w) - 128 * x, expected);
  }
}

TEST_CASE("the operands of a 16-bit comparison are rounded, so that a value equals itself") {
  const auto third = ones<bfloat16>({2, 2}, device) / 3;
  check_equal(any(third == max(third)), {1});
  check_equal(all(third == eval(third)), {1});
  check_equal(any(third < eval(third) || third > eval(third)), {0});
  check_equal(all(third - max<0>(third) == 0), {1});
  CHECK(allclose(third, eval(third)));
}

TEST_CASE("a 16-bit value that rounds to 0 is false in every use") {
  const Tensor x = full<float16>({1}, 1e-4, device);
  check_equal(!(x * x), {1});
  check_equal(cast<bool>(x * x), {0});
  check_equal(any(x * x), {0});
  check_equal(all(x * x), {0});
}

TEST_CASE("16-bit gradients are summed in float") {
  const Variable w = parameter(zeros<bfloat16>({1}, device));
  const Tensor ids = zeros<Index>({1000}, device);
  const optim::SGD optimizer({w});
  Variable(sum(take<0>(w, ids))).backward();
  check_equal(w.grad(), {1000});

  SUBCASE("over the uses of a value") {
    optimizer.zero_grad();
    const Variable h = w + 1;
    Variable total = h * h / 2;
    for (int i = 1; i < 300; ++i) total = total + h * h / 2 + w;
    total.backward();
    check_equal(w.grad(), {600});  // 599, rounded
  }
  SUBCASE("over several passes, from what the user has left in them") {
    w.grad().assign(256);
    for (int i = 0; i < 10; ++i) Variable(sum(w)).backward();
    check_equal(w.grad(), {266});
    optimizer.zero_grad();
    Variable(sum(w)).backward();
    check_equal(w.grad(), {1});
  }
}

TEST_CASE("a write to a 16-bit gradient counts even where it equals the rounded sum") {
  const Variable w = parameter(ones<bfloat16>({1}, device));
  Variable(sum(w * 257)).backward();
  w.grad().assign(256);
  Variable(sum(w * -256)).backward();
  check_equal(w.grad(), {0});

  // Each of these gradients rounds to 0, but the sum of two does not.
  const Variable v = parameter(ones<float16>({1}, device));
  Variable(sum(v * 2e-8)).backward();
  v.grad().assign(0);
  Variable(sum(v * 2e-8)).backward();
  check_equal(v.grad(), {0});
  Variable(sum(v * 2e-8)).backward();
  check_equal(v.grad(), {0x1p-24});
}

TEST_CASE("index_add sums 16-bit elements in float") {
  const Tensor table = ones<float16>({3, 2}, device);
  const Tensor ids = full<Index>({4000}, -2, device);
  index_add<0>(table, ids, 1);
  check_equal(table, {1, 1, 4000, 4000, 1, 1});  // 4001, rounded
  const Tensor large = from_vector<float16>({300, -300}, {2, 1}, device);
  index_add<0>(table, zeros<Index>({2}, device), large * abs(large));
  check_equal(table, {1, 1, 4000, 4000, 1, 1});
  check_equal(take<0>(large * large, zeros<Index>({1}, device)) / 300, {300});
}

TEST_CASE("cross_entropy does not round 16-bit logits that it computes") {
  const Variable w = parameter(from_vector<bfloat16>({0, 1}, {1, 2}, device));
  const Variable loss = cross_entropy(w + 512, zeros<Index>({1}, device));
  const double share = 1 / (1 + std::exp(-1.0));
  check_rounded<bfloat16>(values(loss), {{-std::log(1 - share), 1e-6}});
  loss.backward();
  check_rounded<bfloat16>(values(w.grad()), {{-share, 1e-6}, {share, 1e-6}});
}

TEST_CASE("the derivative of a cast from 16 bits is the cast back") {
  const Variable w = parameter(ones<float>({1}, device));
  Variable(sum(cast<float>(cast<float16>(w)) * 2049)).backward();
  check_equal(w.grad(), {2048});
  Variable(sum(cast<float16>(w) * 2049)).backward();
  check_equal(w.grad(), {2048 + 2049});
}

TEST_CASE("the cast of a computed 16-bit value rounds neither it nor its gradient") {
  const Variable p = parameter(ones<float16>({1}, device));
  Variable(sum(cast<float>(p / 1000)) * 1e5).backward();
  check_equal(p.grad(), {100});
}

}  // namespace
}  // namespace sinter::test
