// Inputs that are known to break tensor libraries, the largest sizes, and the plans that explain gives.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>

#include "sinter/sinter.hpp"
#include "support/test.hpp"

namespace sinter::test {
namespace {

#if defined(__OPTIMIZE__) && !defined(__CUDACC__)
constexpr bool is_fast = true;
#else
constexpr bool is_fast = false;
#endif

template <class T = float>
auto list(std::initializer_list<detail::Given<std::type_identity_t<T>>> elements) {
  return from_vector<T>(elements, {elements.size()}, device);
}
auto matrix(std::initializer_list<detail::Given<float>> elements, Index rows) {
  return reshape(list(elements), {rows, -1});
}

template <class F>
Values tabulate(Index count, F f) {
  Values table;
  for (Index i = 0; i < count; ++i) table.push_back(static_cast<double>(f(i)));
  return table;
}

TEST_CASE("a matrix takes its own transpose") {
  const Tensor a = matrix({1, 2, 3, 4}, 2);
  check_equal(a += a.t(), {2, 5, 5, 8});
  constexpr Index n = is_fast ? 1024 : 256;
  const Tensor large = reshape(arange<float>(n * n, device), {n, n});
  check_equal(large += large.t(), tabulate(n * n, [](Index i) { return (n + 1) * (i / n + i % n); }));
}

TEST_CASE("a product is written over its operand") {
  const Tensor b = matrix({1, 2, 3, 4}, 2);
  check_equal(b.assign(matmul(b, b)), {7, 10, 15, 22});
  constexpr Index n = is_fast ? 1024 : 256;
  const Tensor large = ones<float>({n, n}, device);
  check_equal(large.assign(matmul(large, large)), Values(n * n, n));
}

TEST_CASE("an expression outlives the function that made it") {
  const auto make = [] {
    const Tensor t = list({1, 2, 3});
    const float s = 2;
    const auto u = t * s;
    return u + 1;
  };
  const auto expression = make();
  const Tensor other = list({9, 9, 9});
  check_equal(expression, {3, 5, 7});
  check_equal(other, {9, 9, 9});
}

TEST_CASE("empty tensors") {
  const Tensor e = zeros<float>({3, 0}, device);
  CHECK(sizes(eval(e == e)) == Sizes{3, 0});
  CHECK(sizes(eval(e + 1)) == Sizes{3, 0});
  check_equal(sum(e), {0});
  check_equal(sum<1>(e), {0, 0, 0});
  check_equal(mean(e), {not_a_number});
  check_throws<ShapeError>([&] { max(e); }, {"max: axis 1 of [3, 0] is empty"});
  CHECK_NOTHROW(synchronize(device));
}

TEST_CASE("an extreme factor on a product's operand neither loses a NaN nor overflows") {
  const Tensor a = from_vector<float>({1, 0, 1, 2}, {2, 2}, device);
  const Tensor b = from_vector<float>({1, 1, 1, inf}, {2, 2}, device);
  const auto scaled = [&](double factor) { return matmul(factor * a, b); };
  check_equal(scaled(inf), {not_a_number, not_a_number, inf, inf});
  check_equal(scaled(0), {0, not_a_number, 0, not_a_number});
  const Tensor big = full<float>({2, 2}, 1e20F, device);
  check_close(matmul(1e-20 * big, big), {2e20, 2e20, 2e20, 2e20});
}

TEST_CASE("a product over nothing writes zeros") {
  const Tensor c = full<float>({2, 2, 3}, not_a_number, device);
  check_equal(c.assign(matmul(ones<float>({2, 2, 0}, device), ones<float>({2, 0, 3}, device))), Values(12, 0));
  const Tensor d = full<float>({2, 3}, not_a_number, device);
  check_equal(d.assign(matmul(ones<float>({2, 0}, device), ones<float>({0, 3}, device))), Values(6, 0));
}

TEST_CASE_TEMPLATE("views that are not aligned", T, float, float16) {
  const Tensor x = slice<0>(arange<T>(1026, device), 1, 1026);
  check_equal(x + 1, tabulate(1025, [](Index i) { return i + 2; }));
  const Tensor z = zeros<T>({1028}, device);
  slice<0>(z, 3, 1028).assign(x);
  check_equal(z, tabulate(1028, [](Index i) { return std::max<Index>(i - 2, 0); }));
}

TEST_CASE("a product takes a slice's strides") {
  const Tensor p = reshape(arange<float>(12, device), {3, 4});
  const Tensor b = matrix({1, 2, 3, 4}, 2);
  check_equal(matmul(slice<1>(p, 1, 3), b), {7, 10, 23, 34, 39, 58});
  check_equal(matmul(slice<1>(p, 0, 4, 2), b), {6, 8, 22, 32, 38, 56});
}

TEST_CASE("extremes of NaN and infinities") {
  const Tensor x = list({2, not_a_number, 9, not_a_number});
  check_equal(max(x), {not_a_number});
  check_equal(argmax(x), {1});
  check_equal(argmin(x), {1});
  check_equal(relu(list({-1, not_a_number, 2})), {0, not_a_number, 2});
  check_equal(max(list({-inf, -inf})), {-inf});
  check_equal(min(list({inf, inf})), {inf});
  check_equal(argmax(list({-inf, -inf})), {0});
  check_equal(max(list({-3, -1, -2})), {-1});
  check_equal(max(list<std::int32_t>({-3, -1, -2})), {-1});
}

TEST_CASE("long sums stay accurate") {
  // A running float sum of ones stalls at 2^24, and one of tenths is 1% out after a million.
  constexpr Index n = is_fast ? 1 << 25 : 1 << 20;
  for (const float value : {1.0F, 0.1F}) {
    const Tensor x = full<float>({n, 2}, value, device);
    check_close(sum<0>(x), Values(2, double{value} * n), value == 1 ? 1e-6 : 1e-5);
    check_close(mean<0>(x), Values(2, value), 1e-6);
  }
  check_equal(mean(full<float16>({1000}, 100, device)), {100});
}

TEST_CASE("a query that sees no key gives zeros") {
  const Tensor q = zeros<float>({2, 1}, device);
  check_equal(attention(q, q, matrix({2, 4}, 2), reshape(list<bool>({1, 1, 0, 0}), {2, 2})), {3, 0});
  check_equal(softmax(matrix({-inf, -inf}, 1)), {not_a_number, not_a_number});
}

TEST_CASE("a bad index is named, and the device stays usable") {
  const Tensor table = ones<float>({4, 2}, device);
  const Tensor w = ones<float>({2, 2}, device);
  const auto embed = [&](Index id) { return values(matmul(take<0>(table, list<Index>({0, id})), w)); };
  check_throws<IndexError>([&] { embed(4); }, {"index 4", "size 4"});
  check_throws<IndexError>([&] { embed(-5); }, {"index -5", "size 4"});
  check_throws<IndexError>([&] { embed(INT64_MIN); }, {"index -9223372036854775808"});
  CHECK(embed(3) == Values{2, 2, 2, 2});

  const Tensor all = zeros<float>({6, 2}, device);
  const auto add = [&] {
    index_add<0>(slice<0>(all, 1, 5), list<Index>({4, -5}), 1);
    synchronize(device);
  };
  check_throws<IndexError>(add, {"size 4"});
  check_equal(all, Values(12, 0));
}

TEST_CASE("positions past 2^31") {
  constexpr Index size = (Index{1} << 31) + 8;
  const Tensor x = empty<std::uint8_t>({size}, device);
  // A slow build takes nine elements from all over the tensor.
  const Tensor used = is_fast ? x : slice<0>(x, 5, size, Index{1} << 28);
  used.assign(0);
  select<0>(x, size - 3).assign(7);
  CHECK_EQ(argmax(used).item(), is_fast ? 2147483653 : 8);
  used += 1;
  CHECK_EQ(sum(used).item(), is_fast ? 2147483663 : 16);
  CHECK_EQ(select<0>(used, is_fast ? -1 : 0).item(), 1);
  check_equal(take<0>(x, list<Index>({size - 3, 5, -3})), {8, 1, 8});
}

TEST_CASE("more than 65,535 batches") {
  constexpr Index batches = 66000;
  const Tensor x = reshape(arange<float>(batches * 4, device), {batches, 2, 2});
  const Tensor swap = clone(broadcast_to(matrix({0, 1, 1, 0}, 2), {batches, 2, 2}));
  check_equal(matmul(x, swap), tabulate(batches * 4, [](Index i) { return i ^ 1; }));
  const Tensor rows = reshape(x, {-1, 4});
  check_equal(sum<1>(rows), tabulate(batches, [](Index i) { return 16 * i + 6; }));
  const double total = 1 + std::exp(1) + std::exp(2) + std::exp(3);
  check_close(softmax(rows), tabulate(batches * 4, [=](Index i) { return std::exp(i % 4) / total; }), 1e-6);
}

TEST_CASE("rows of any length") {
  for (const Index length : {1, 7, 768, 50257, 1000000}) {
    INFO("length ", length);
    const Index rows = length < 1000000 ? 3 : 1;
    const Values cells = tabulate(rows * length, [](Index i) { return static_cast<double>(i * 7919 % 61) / 8; });
    Values totals(rows, 0);
    for (Index i = 0; i < rows * length; ++i) totals[i / length] += std::exp(cells[i]);
    const Values expected = tabulate(rows * length, [&](Index i) { return std::exp(cells[i]) / totals[i / length]; });
    const Tensor x = from_vector<float>(std::vector<float>(cells.begin(), cells.end()), {rows, length}, device);
    const auto weights = exp(x - max<-1>(x, keepdims));
    for (const Values& actual : {values(softmax(x)), values(weights / sum<-1>(weights, keepdims))}) {
      const Values ratios = tabulate(rows * length, [&](Index i) { return actual.at(i) / expected[i]; });
      CHECK_EQ(difference(ratios, Values(rows * length, 1), 2e-6), "");
    }
  }
}

Index mentions(const std::string& plan, const char* phrase) {
  Index count = 0;
  for (auto at = plan.find(phrase); at != std::string::npos; at = plan.find(phrase, at + 1)) ++count;
  return count;
}
bool holds(const std::string& plan, const char* phrase) { return mentions(plan, phrase) > 0; }

/// The maps that finish a GEMM because cuBLASLt refused it.
Index leftovers(const std::string& plan) { return holds(plan, "classic cuBLAS") ? mentions(plan, "finish_gemm") : 0; }

/// Each stage of a plan takes two lines.
Index stages(const std::string& plan) { return mentions(plan, "\n") / 2 - leftovers(plan); }

template <int Stages, class E>
void check_plan(const E& expression, const char* phrase, Index listed = Stages) {
  static_assert(stage_count<E> == Stages);
  const std::string plan = explain(expression);
  CHECK_MESSAGE(stages(plan) == listed, plan);
  // Where cuBLASLt refuses an epilogue, a map finishes the GEMM, or our kernel takes its place.
  CHECK_MESSAGE((holds(plan, phrase) || leftovers(plan) == 1 || holds(plan, "1. fused finish_gemm")), plan);
}

struct Operands {
  Tensor<float, 2, Device> x = ones<float>({64, 128}, device);
  Tensor<float, 2, Device> y = ones<float>({64, 128}, device);
  Tensor<float, 2, Device> w = ones<float>({128, 128}, device);
  Tensor<float, 1, Device> b = ones<float>({128}, device);
};

TEST_CASE_FIXTURE(Operands, "what is one stage") {
  static_assert(stage_count<decltype(x)> == 0);
  check_plan<1>(x + 1, "reads 32768 bytes, writes 32768");
  check_plan<1>(sum<0>(x), "reduce sum(a)");
  check_plan<1>(softmax(x), "row softmax(a)");
  const auto weights = exp(x - max<-1>(x, keepdims));
  check_plan<1>(weights / sum<-1>(weights, keepdims), "reads 32768 bytes, writes 32768");
  check_plan<1>(relu(linear(reshape(x, {4, 16, 128}), w, b)), "gemm [64, 128] @ [128, 128] + bias, relu");
  check_plan<1>(matmul(x, w) - y, "-1 * addend");
  const std::string update = explain(w, w - 0.5 * matmul(x.t(), y));
  CHECK_MESSAGE((stages(update) == 1 && holds(update, "itself")), update);

  const Tensor bonds = reshape(arange<float>(12, device), {2, 3, 2});
  const auto neighbours = take_along<1>(bonds, unsqueeze<-1>(reshape(list<Index>({2, 0, 1, 1}), {2, 2})));
  check_plan<1>(neighbours, "take");
  check_equal(neighbours, {4, 5, 0, 1, 8, 9, 8, 9});

  static_assert(stage_count<decltype(sigmoid(x * y + b))> == 1);
  static_assert(stage_count<decltype(sum(square(x - y)))> == 1);
  static_assert(stage_count<decltype(softmax<0>(x + y))> == 1);
  static_assert(stage_count<decltype(y + layer_norm(x, b, b))> == 1);
  static_assert(stage_count<decltype(x * rsqrt(mean<-1>(square(x), keepdims) + 1e-6) * b)> == 1);
  static_assert(stage_count<decltype(sum<-1>(x * y) / (norm<-1>(x) * norm<-1>(y)))> == 1);
  static_assert(stage_count<decltype(x - mean<0>(x))> == 2);
}

TEST_CASE_FIXTURE(Operands, "attention runs as one stage, whatever the layout of its heads") {
  const Tensor keep = ones<bool>({8, 8}, device);
  const Tensor heads = reshape(x, {2, 8, 8, 64});
  check_plan<3>(attention(heads, heads, heads, keep), "fused attention(a, a, a, where(b,", 1);
  const Tensor permuted = transpose<1, 2>(heads);
  check_plan<3>(attention(permuted, permuted, permuted, keep), "fused attention", 1);
}

TEST_CASE("equal stages run once") {
  // They are too large for a GPU to take the products into other stages.
  const Tensor x = empty<float>({1024, 1024}, device);
  const Tensor y = empty<float>({1024, 1024}, device);
  const Tensor w = empty<float>({1024, 1024}, device);
  const Tensor b = empty<float>({1024}, device);
  const auto products = [](const std::string& plan) { return mentions(plan, ". gemm"); };
  const auto z = matmul(x, w);
  CHECK_EQ(products(explain(z * sigmoid(z))), 1);
  CHECK_EQ(products(explain(z * sigmoid(matmul(y, w)))), 2);
  const auto h = linear(x, w, b);
  CHECK_EQ(products(explain(h * sigmoid(h))), 1);
  const auto weights = exp(z - max<-1>(z, keepdims));
  CHECK_EQ(stages(explain(weights / sum<-1>(weights, keepdims))), 2);
  CHECK_EQ(stages(explain(matmul(h.t(), h))), 2);
}

TEST_CASE("a product never differs from itself") {
  manual_seed(3);
  const Tensor x = randn<float>({37, 300}, device);
  const Tensor w = randn<float>({300, 21}, device);
  const auto z = matmul(x, w);
  CHECK_EQ(sum(z == max<0>(z)).item(), 21);
  CHECK_EQ(sum(z == max<1>(z, keepdims)).item(), 37);
  CHECK_EQ(sum(z == max(z)).item(), 1);
}

TEST_CASE_FIXTURE(Operands, "only an overlap out of step costs a temporary") {
  const auto detours = [](const auto& target, const auto& source) { return stages(explain(target, source + 1)) - 1; };
  CHECK_EQ(detours(w, w), 0);
  CHECK_EQ(detours(slice<1>(w, 0, 128, 2), slice<1>(w, 1, 128, 2)), 0);
  CHECK_EQ(detours(slice<1>(w, 0, 64), slice<1>(w, 64, 128)), 0);
  CHECK_EQ(detours(slice<1>(w, 0, 65), slice<1>(w, 63, 128)), 1);
  CHECK_EQ(detours(w, w.t()), 1);
  CHECK_EQ(detours(w, slice<0>(w, 0, 1)), 1);
  CHECK_EQ(detours(w, wrap(w.data(), w.shape(), device).t()), 1);
  CHECK_EQ(stages(explain(x, softmax(x))), 1);
}

}  // namespace
}  // namespace sinter::test
