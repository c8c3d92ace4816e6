// Products of integers and of bfloat16, on each kind of instruction that this processor has for them.

#include <cstdint>
#include <sinter/sinter.hpp>
#include <vector>

#include "host/amx_model.hpp"
#include "support/test.hpp"

namespace sinter::test::narrow_products {
namespace {

namespace host = detail::host;
using host::DotIsa;

template <class Check>
void on_each_isa(const Check& check) {
  for (const DotIsa isa : {DotIsa::none, DotIsa::vnni, DotIsa::bf16, DotIsa::amx}) {
    if (host::force_dot_isa(isa) != isa) continue;
    CAPTURE(static_cast<int>(isa));
    check();
  }
}

/// For a of [batch, m, k] and b of [k, n], in unsigned arithmetic, which wraps.
template <class T, class A, class B>
std::vector<T> plain_product(const A& a, const B& b) {
  const auto left = a.to_vector();
  const auto right = b.to_vector();
  const auto k = static_cast<std::size_t>(b.shape()[0]);
  const auto n = static_cast<std::size_t>(b.shape()[1]);
  std::vector<T> result;
  for (std::size_t row = 0; row < left.size(); row += k) {
    for (std::size_t column = 0; column < n; ++column) {
      std::uint64_t sum = 0;
      for (std::size_t i = 0; i < k; ++i)
        sum +=
            static_cast<std::uint64_t>(Index{left[row + i]}) * static_cast<std::uint64_t>(Index{right[i * n + column]});
      result.push_back(static_cast<T>(sum));
    }
  }
  return result;
}

/// Of every value that the type has.
template <class T, int Rank>
Tensor<T, Rank> any_integers(const Shape<Rank>& shape) {
  return cast<T>(randint<Index>(0, Index{1} << 31, shape) * 0x1'2345'6789);
}

constexpr struct {
  Index batch, m, k, n;
} all_sizes[] = {{1, 1, 40, 7}, {50, 3, 3, 3}, {1, 2, 9, 2}, {2, 17, 70, 33}, {1, 40, 131, 100}, {1, 9, 2200, 50}};

TEST_CASE_TEMPLATE("a product of integers wraps, under any layout and any map", T, std::int8_t, std::int32_t, Index) {
  for (const auto& size : all_sizes) {
    INFO(size.m, " x ", size.k, " x ", size.n);
    const Tensor a = any_integers<T>(Shape<3>{{size.batch, size.m, size.k}});
    const Tensor b = any_integers<T>(Shape<2>{{size.k, size.n}});
    const Tensor by_columns = clone(b.t()).t();
    const std::vector<T> expected = plain_product<T>(a, b);
    const std::vector<T> of_squares = plain_product<T>(a * a, b);
    on_each_isa([&] {
      CHECK(matmul(a, b).to_vector() == expected);
      CHECK(matmul(a, by_columns).to_vector() == expected);
      CHECK(matmul(a * a, b).to_vector() == of_squares);
    });
  }
}

template <class A, class B>
void check_widened_bytes() {
  for (const auto& size : all_sizes) {
    INFO(size.m, " x ", size.k, " x ", size.n);
    const Tensor a = any_integers<A>(Shape<3>{{size.batch, size.m, size.k}});
    const Tensor b = any_integers<B>(Shape<2>{{size.k, size.n}});
    const auto expected = plain_product<std::int32_t>(a, b);
    // Each matrix of the batch has its own copy of b, so that each has its own terms for the columns.
    const Tensor copies = clone(broadcast_to(b, {size.batch, size.k, size.n}));
    on_each_isa([&] {
      Tensor<std::int32_t, 3> product;
      capture(Host{}, [&] { product = matmul(cast<std::int32_t>(a), cast<std::int32_t>(copies)); })();
      CHECK(product.to_vector() == expected);
    });
  }
}

TEST_CASE("bytes that are cast to int32_t give exact sums, whichever of them have a sign") {
  check_widened_bytes<std::int8_t, std::int8_t>();
  check_widened_bytes<std::int8_t, std::uint8_t>();
  check_widened_bytes<std::uint8_t, std::int8_t>();
  check_widened_bytes<std::uint8_t, std::uint8_t>();
}

TEST_CASE("the tiles of AMX multiply bytes, on a model of its instructions") {
  using Word = std::uint32_t;
  static constexpr auto kernels = host::dense::compile_amx_kernels<Word, AmxModel, host::Isa::baseline>();
  for (const auto& size : {Sizes{1, 1, 1}, Sizes{17, 16, 33}, Sizes{70, 300, 50}}) {
    const Index m = size[0], words = size[1], n = size[2];
    const Tensor a = any_integers<std::int8_t>(Shape<3>{{1, m, 4 * words}});
    const Tensor columns = any_integers<std::uint8_t>(Shape<2>{{n, 4 * words}});
    const Tensor sums = zeros<std::int32_t>({m, n});
    const detail::GemmCall call{.m = m,
                                .n = n,
                                .k = words,
                                .a = {a.data(), words, 1},
                                .b = {columns.data(), 1, words},
                                .d = {sums.data(), n, 1}};
    host::dense::submit_product(kernels, call, {});
    CHECK(sums.to_vector() == plain_product<std::int32_t>(a, columns.t()));
  }
}

TEST_CASE("bfloat16 products read rounded floats and quantised weights, on either side") {
  for (const Index rows : {3, 20, 130}) {
    for (const Index depth : {63, 1120}) {
      INFO(rows, " x ", depth);
      // Small integers, and 127 in each group, so that neither rounding nor quantising changes a weight.
      const Tensor x = randint<Index>(-2, 3, {1, rows, depth});
      const Tensor w = randint<Index>(-3, 4, {70, depth});
      slice<1>(w, 0, depth, 16).assign(127);
      const auto exact = plain_product<Index>(x, w.t());
      const Values expected(exact.begin(), exact.end());
      const Tensor<bfloat16, 3> narrow = cast<bfloat16>(x);
      const Tensor<float, 2> floats = cast<float>(w);
      const Tensor by_rows = clone(floats.t());
      const auto quantized = quantize(cast<bfloat16>(floats));
      on_each_isa([&] {
        check_equal(cast<float>(linear(narrow, cast<bfloat16>(floats))), expected);
        check_equal(cast<float>(matmul(narrow, cast<bfloat16>(by_rows))), expected);
        check_equal(cast<float>(linear(narrow, quantized)), expected);
      });
    }
  }
}

TEST_CASE("where the kernel refuses AMX, the next best instructions serve") {
  const auto refuse = [] { return false; };
  CHECK_EQ(host::usable_dot_isa(DotIsa::amx, DotIsa::amx, refuse), DotIsa::bf16);
  CHECK_EQ(host::usable_dot_isa(DotIsa::amx, DotIsa::amx, [] { return true; }), DotIsa::amx);
  CHECK_EQ(host::usable_dot_isa(DotIsa::amx, DotIsa::vnni, refuse), DotIsa::vnni);
  CHECK_EQ(host::usable_dot_isa(host::parse_dot_isa("avx512"), DotIsa::amx, refuse), DotIsa::none);
  CHECK_EQ(host::parse_isa("bf16"), host::Isa::avx512);
  if (host::supported_dot_isa() != DotIsa::amx) CHECK_FALSE(host::ask_for_amx());
}

}  // namespace
}  // namespace sinter::test::narrow_products
