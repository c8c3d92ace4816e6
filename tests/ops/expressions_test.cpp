// Every operation that is not a function of one element, against the values that tests/reference/expressions.py took
// from PyTorch.

#include <cstdint>
#include <string>
#include <vector>

#include "sinter/sinter.hpp"
#include "support/reference.hpp"

namespace sinter::test {
namespace {

struct Expected {
  explicit Expected(const std::string& name) {
    const Values row = reference_row("expressions.txt", name);
    const auto elements = row.begin() + 1 + static_cast<Index>(row.at(0));
    shape.assign(row.begin() + 1, elements);
    cells.assign(elements, row.end());
  }
  Sizes shape;
  Values cells;
};

template <int Rank, class T = float>
Tensor<T, Rank, Device> given(const std::string& name) {
  const Expected input(name);
  Shape<Rank> shape;
  for (int axis = 0; axis < Rank; ++axis) shape.values[axis] = input.shape.at(axis);
  return from_vector<T>(std::vector<T>(input.cells.begin(), input.cells.end()), shape, device);
}

/// Within 16 roundings of a float: no result here takes more.
void check_row(const std::string& name, const Sizes& shape, const Values& cells) {
  const Expected expected(name);
  INFO(name);
  CHECK(shape == expected.shape);
  CHECK_EQ(difference(cells, expected.cells, 0x1p-20), "");
}

template <class X>
void check(const std::string& name, const X& x) {
  check_row(name, sizes(x), values(x));
}

struct Inputs {
  Tensor<float, 3, Device> x = given<3>("x");
  Tensor<float, 2, Device> y = given<2>("y");
  Tensor<float, 2, Device> w = given<2>("w");
  Tensor<float, 1, Device> v = given<1>("v");
  Tensor<float, 1, Device> u = given<1>("u");
  Tensor<float, 1, Device> b = given<1>("b");
  Tensor<float, 2, Device> edge = given<2>("edge");
};

TEST_CASE_FIXTURE(Inputs, "arithmetic, comparisons, selection and casts") {
  const Tensor row = select<0>(edge, 2);
  const auto bit = [](auto condition) { return cast<std::int32_t>(condition); };
  check("arithmetic", (-x + y) * x - 3 / edge);
  check("orderings", bit(edge < row) + 2 * bit(edge <= row) + 4 * bit(edge > row) + 8 * bit(edge >= row));
  check("equalities", bit(edge == row) + 2 * bit(edge != row));
  check("logic", bit(edge && row) + 2 * bit(edge || row) + 4 * bit(!edge));
  check("where", where(y > 0, edge, -1));
  check("maximum", maximum(edge, y));
  check("minimum", minimum(y, edge));
  check("clamp", clamp(edge, -1, 1.5));
  check("to_int32", cast<std::int32_t>(y * 3));
  check("to_bool", cast<bool>(edge));
  check("to_float16", cast<float16>(y / 3));
  check("to_bfloat16", cast<bfloat16>(y / 3));
}

TEST_CASE_FIXTURE(Inputs, "reductions") {
  check("sum", sum<0, 2>(x));
  check("mean", mean<1>(x, keepdims));
  check("prod", prod<-1>(x));
  check("max", max<1>(edge));
  check("min", min<0>(edge));
  check("var", var(x));
  check("stddev", stddev<1>(x));
  check("biased_var", biased_var<0, 1>(x));
  check("norm", norm<-1>(x));
  check("logsumexp", logsumexp<0>(edge));
  check("argmax", argmax<0>(edge));
  check("argmin", argmin(x));
  check("any", any<0>(edge));
  check("all", all<1>(edge));
}

TEST_CASE_FIXTURE(Inputs, "rows, products and attention") {
  check("softmax", softmax<1>(x));
  check("log_softmax", log_softmax(x));
  check("layer_norm", layer_norm(x, v, u));
  check("rms_norm", rms_norm(x, v, 0.5));
  check("matmul", matmul(x, w.t()));
  check("matrix_vector", matmul(x, v));
  check("vector_matrix", matmul(b, w));
  check("dot", matmul(v, u));
  check("linear", linear(x, w, b));
  check("attention", attention(x, y, x));
  check("attention_masked", attention(x, y, x, given<2, bool>("keep")));
  check("attention_causal", attention(y, w, w, causal));
}

TEST_CASE_FIXTURE(Inputs, "indexing and views") {
  const Tensor ids = given<2, Index>("ids");
  check("take", take<1>(x, ids));
  check("take_along", take_along<2>(x, given<3, Index>("picks")));
  check("index_add", index_add<0>(clone(y), ids, reshape(slice<0>(w, 0, 4), {2, 2, 4})));
  check("concat", concat<0>(y, w));
  check("stack", stack<-1>(y, select<0>(x, 1)));
  check("chunk", chunk<0, 3>(w)[2]);
  check("slice", slice<2>(x, -3, 99, 2));
  check("select", select<1>(x, -1));
  check("transpose", transpose<0, 2>(x));
  check("permute", permute<1, 2, 0>(x));
  check("reshape", reshape(x.t(), {6, -1}));
  check("squeeze", squeeze<1>(unsqueeze<-1>(unsqueeze<1>(y))));
  check("broadcast_to", broadcast_to(unsqueeze<1>(y), {2, 3, 2, 4}));
}

// NOLINTBEGIN(bugprone-use-after-move)
TEST_CASE("an expression that has given its tensors away is refused") {
  auto e = from_vector<float>({1, 2}, {2}, device) + 1;
  const auto taken = std::move(e);
  check_equal(taken, {2, 3});
  const auto refused = [](auto body) { check_throws<ValueError>(body, {"after std::move"}); };
  refused([&] { e.to_vector(); });
  refused([&] { eval(e); });
  refused([&] { eval(taken).assign(e); });
  refused([&] { explain(e + 1); });
}
// NOLINTEND(bugprone-use-after-move)

template <int Depth, class X>
auto shifted_and_turned(const X& x) {
  if constexpr (Depth == 0) {
    return x;
  } else {
    return shifted_and_turned<Depth - 1>((x + 1).t());
  }
}

TEST_CASE("the time to compile a tree does not double with each of its levels") {
  check_equal(shifted_and_turned<17>(reshape(arange<float>(4, device), {2, 2})), {17, 19, 18, 20});
}

}  // namespace
}  // namespace sinter::test
