// A product on the host reads the cast of a tensor in place, and gives what casting first would.

#include <algorithm>

#include "support/trials.hpp"

namespace sinter::test {
namespace {

/// Runs a tree with the tolerance of R, which drawing a 16-bit input has widened.
template <class R = float, class Tree, class... Inputs>
void check_cast_tree(Trial& t, Tree tree, const Inputs&... inputs) {
  plain::rounding = {};
  Trial::allow_for<R>();
  t.check(tree, inputs...);
}

/// Sizes m, k and n. Half of them have few rows, and are deep and wide enough for the kernels that take several.
std::array<Index, 3> cast_product_sizes(Trial& t) {
  if (t.one_in(2)) return t.sizes<3>(2);
  const Index rows = 1 + t.below(9);
  return {rows, 32 * rows + t.below(40), 60 + t.below(30)};
}

template <class Stored, class R = float>
void check_cast_weights(Trial& t) {
  const auto [m, k, n] = cast_product_sizes(t);
  const auto tree = [](auto x, auto w, auto b) { return relu(linear(x, cast<R>(w), b)); };
  check_cast_tree<R>(t, tree, t.input<R>(m, k), t.input<Stored>(n, k), t.input<R>(n));
}

TEST_CASE("products of casts") {
  trials("cast weights of bfloat16", check_cast_weights<bfloat16>);
  trials("cast weights of float16", check_cast_weights<float16>);
  trials("cast weights of uint8_t", check_cast_weights<std::uint8_t>);
  trials("cast weights of int8_t", check_cast_weights<std::int8_t>);
  trials("cast weights of bool", check_cast_weights<bool>);
  trials("cast weights of int32_t", check_cast_weights<std::int32_t>);
  trials("cast weights of float", check_cast_weights<float>);
  trials("weights cast from float to double", check_cast_weights<float, double>);
  trials("a cast on the left, in batches, with an addend", [](Trial& t) {
    const auto [n, k, m] = cast_product_sizes(t);
    const Index l = 1 + t.below(2);
    const auto tree = [](auto a, auto b, auto c) { return matmul(cast<float>(a), b) - 2 * c; };
    check_cast_tree(t, tree, t.input<bfloat16>(t.or_one(l), m, k), t.input(t.or_one(l), k, n),
                    t.input(l, t.or_one(m), n));
  });
  trials("casts on both sides, and a map", [](Trial& t) {
    auto [m, k, n] = cast_product_sizes(t);
    if (t.one_in(2)) std::swap(m, n);
    const auto tree = [](auto a, auto b, auto c) { return abs(matmul(cast<float>(a), cast<float>(b))) * c; };
    check_cast_tree(t, tree, t.input<float16>(m, k), t.input<bfloat16>(k, n), t.input(n));
  });
  trials("views over and under a cast", [](Trial& t) {
    const auto [m, k, n] = cast_product_sizes(t);
    const auto tree = [k = k](auto x, auto w) {
      return matmul(x, slice<1>(cast<float>(select<0>(w, 1)), 2, k + 2).t()).t();
    };
    check_cast_tree(t, tree, t.input(m, k), t.input<bfloat16>(2, n, k + 3));
  });
  trials("a cast and a vector", [](Trial& t) {
    const auto [k, n] = t.sizes<2>(2);
    const auto tree = [](auto w, auto v, auto u) {
      return matmul(cast<float>(w), v) + matmul(cast<float>(u), cast<float>(w).t());
    };
    check_cast_tree(t, tree, t.input<float16>(n, k), t.input(k), t.input<bfloat16>(k));
  });
  trials("a scaled cast", [](Trial& t) {
    const auto [m, k, n] = cast_product_sizes(t);
    constexpr double factors[] = {1, -0.5, 0, 0x1p-40, 0x1p40};
    const auto tree = [factor = factors[t.below(5)]](auto x, auto w) { return matmul(x, cast<float>(w) * factor); };
    check_cast_tree(t, tree, t.input(m, k), t.input<bfloat16>(k, n));
  });
}

/// A matrix of small multiples of `unit`. With sixteenths, sums of products are exact, whatever their order.
template <class T>
Tensor<T, 2, Host> cast_test_matrix(Index rows, Index columns, bool is_column_major = false, float unit = 0.0625F) {
  std::vector<T> elements;
  Dice dice(static_cast<std::uint64_t>(rows * 7 + columns));
  for (Index i = 0; i < rows * columns; ++i) elements.push_back(T(static_cast<float>(dice.below(33) - 16) * unit));
  const Shape<2> shape{{rows, columns}};
  const Tensor packed = from_vector<T>(elements, shape, device);
  return {packed.storage(), packed.data(), shape, is_column_major ? Shape<2>{{1, rows}} : Shape<2>{{columns, 1}},
          device};
}

TEST_CASE("a cast is read alike across blocks, passes and threads") {
  // Each goes beyond one block, pass or task in some direction.
  constexpr Index sizes[][3] = {{1, 2100, 300}, {1, 30, 4200},  {2, 8300, 70},  {3, 100, 2100},
                                {6, 4200, 65},  {8, 300, 2200}, {20, 600, 210}, {70, 530, 600}};
  const int threads = detail::host::thread_count();
  for (const auto& [m, k, n] : sizes) {
    for (int layout = 0; layout < 4; ++layout) {
      const std::string name = detail::text({m, " x ", k, " x ", n, ", layout ", layout});
      INFO(name);
      const Tensor x = cast_test_matrix<float>(m, k, layout / 2 == 1);
      const Tensor thirds = cast_test_matrix<float>(m, k, layout / 2 == 1, 1.0F / 3);
      const Tensor w = cast_test_matrix<bfloat16>(k, n, layout % 2 == 1);
      const Values expected = values(matmul(x, cast_test_matrix<float>(k, n, layout % 2 == 1)));
      set_num_threads(1);
      const Values serial = values(matmul(thirds, cast<float>(w)));
      set_num_threads(2 + layout);
      check_equal(matmul(thirds, cast<float>(w)), serial);
      check_equal(matmul(x, cast<float>(w)), expected);
      check_equal(eval(matmul(cast<float>(w).t(), x.t())).t(), expected);
    }
  }
  set_num_threads(threads);
}

TEST_CASE_TEMPLATE("a product reads every 16-bit value as a cast does", T, float16, bfloat16) {
  std::vector<T> elements;
  for (int bits = 0; bits < 1 << 16; ++bits) elements.push_back(T::from_bits(static_cast<std::uint16_t>(bits)));
  const Tensor w = from_vector<T>(elements, Shape<2>{{1, 1 << 16}}, device);
  const Tensor x = from_vector<float>({0x1p20F}, Shape<2>{{1, 1}}, device);  // so that no result is subnormal
  check_equal(matmul(x, cast<float>(w)), values(matmul(x, eval(cast<float>(w)))));
}

TEST_CASE("the kernels for several rows have the shapes of AVX-512 right on any CPU") {
  using namespace detail::host;  // NOLINT(google-build-using-namespace)
  // The conversion of these elements names no instruction, so it compiles at any width.
  using Stored = std::int32_t;
  dense::Reader<float> reader = dense::compile_reader<Stored, float, Isa::baseline, 16>();
  dense::add_several_rows<Stored, Isa::baseline, 16>(reader);
  const dense::CastReaders<float> readers{{reader, reader, reader}};
  constexpr Index k = 301;
  constexpr Index n = 149;
  for (Index m = 2; m <= 8; ++m) {
    for (const bool is_column_major : {false, true}) {
      const Tensor x = cast_test_matrix<float>(m, k);
      const Tensor w = cast_test_matrix<Stored>(k, n, is_column_major, 1);
      const Tensor y = cast_test_matrix<float>(m, n);
      detail::GemmCall call{.m = m, .n = n, .k = k};
      call.a = {x.data(), k, 1};
      call.b = {w.data(), w.strides()[0], w.strides()[1]};
      call.d = {y.data(), n, 1};
      call.b_cast = &readers;
      dense::Product<float, float>(dense::kernels_for<float, Isa::baseline, dense::avx512_geometry>, call, {}).run();
      check_equal(y, values(matmul(x, cast_test_matrix<float>(k, n, is_column_major, 1))));
    }
  }
}

/// Checks that a plan has so many stages, and holds a phrase.
void check_cast_plan(const std::string& plan, int stages, const std::string& phrase) {
  INFO(plan);
  CHECK_EQ(std::count(plan.begin(), plan.end(), '\n'), 2 * stages);
  CHECK_NE(plan.find(phrase), std::string::npos);
}

TEST_CASE("a product of a cast is one stage, which reads the stored bytes") {
  const Tensor x = cast_test_matrix<float>(4, 128);
  const Tensor w = cast_test_matrix<bfloat16>(64, 128);
  const Tensor b = select<0>(cast_test_matrix<float>(1, 64), 0);
  check_cast_plan(explain(linear(x, cast<float>(w))), 1, "casting as it reads; reads 18432 bytes, writes 1024");
  check_cast_plan(explain(matmul(cast<float>(w), x.t())), 1, "reads 18432 bytes, writes 1024");
  check_cast_plan(explain(linear(x, slice<0>(cast<float>(w), 0, 32))), 1, "reads 10240 bytes, writes 512");
  check_cast_plan(explain(tanh(linear(x, cast<float>(w), b))), 1, "reads 18688 bytes, writes 1024");
  static_assert(stage_count<decltype(linear(x, cast<float>(w)))> == 2);

  const Tensor y = cast_test_matrix<float>(4, 64);
  // A temporary would end in the pool's cache, as that of a computed operand does.
  empty_cache(device);
  y.assign(linear(x, cast<float>(w)));
  CHECK_EQ(memory_stats(device).cached, 0);
  y.assign(linear(x, abs(cast<float>(w))));
  CHECK_EQ(memory_stats(device).cached > 0, detail::host::caches_memory());
}

TEST_CASE_TEMPLATE("a product rounds floats to 16 bits as it reads them", T, float16, bfloat16) {
  manual_seed(3);
  for (const Index rows : {1, 5, 70}) {
    const Tensor a = randn<float>({rows, 43});
    const Tensor b = randn<float>({43, 51});
    const Tensor narrow_a = cast<T>(a);
    const Tensor c = randn<float>({51, 43});
    check_equal(matmul(cast<T>(a), cast<T>(b)), values(matmul(narrow_a, eval(cast<T>(b)))));
    check_equal(linear(narrow_a, cast<T>(c)), values(linear(narrow_a, eval(cast<T>(c)))));
    check_cast_plan(explain(linear(narrow_a, cast<T>(c))), 1, "casting as it reads");
  }
}

TEST_CASE("a cast that changes values runs before the product") {
  const Tensor w = from_vector<double>({1e-40}, Shape<2>{{1, 1}}, device);
  const Tensor x = from_vector<float>({1e38F}, Shape<2>{{1, 1}}, device);
  check_close(matmul(x, cast<float>(w)), {0.01});
  const Tensor fine = from_vector<float>({1 + 0x1p-10F}, Shape<2>{{1, 1}}, device);
  check_equal(matmul(fine, cast<float>(cast<bfloat16>(fine))), {1 + 0x1p-10});
}

TEST_CASE("a product may be written over the elements that it casts") {
  const Tensor x = cast_test_matrix<float>(64, 64);
  const Tensor w = cast_test_matrix<std::int32_t>(64, 64, false, 1);
  const Values expected = values(matmul(x, cast<float>(w)));
  const Tensor<float, 2, Host> y{w.storage(), reinterpret_cast<float*>(w.data()), w.shape(), w.strides(), device};
  y.assign(matmul(x, cast<float>(w)));
  check_equal(y, expected);
}

}  // namespace
}  // namespace sinter::test
