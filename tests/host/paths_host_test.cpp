// The ways that Host has for very small work, for unaligned rows and for results that are too large for the caches.

#include "support/allocations.hpp"
#include "support/mirrored.hpp"

namespace sinter::test {
namespace {

using Matrix = Tensor<float, 2>;
using Vector = Tensor<float, 1>;

/// A matrix that starts `offset` elements into its storage, with `gap` unused columns after each row.
struct Framed {
  Framed(Index rows, Index columns, Index offset, Index gap)
      : all(randn<float>({offset + rows * (columns + gap)})),
        inside(slice<1>(reshape(slice<0>(all, offset, all.numel()), {rows, columns + gap}), 0, columns)),
        expected(values(all)) {}

  /// Also that nothing beside it was written.
  void check(const plain::Array& result, double tolerance = 1e-5) {
    const Index columns = inside.shape()[1];
    for (Index i = 0; i < inside.numel(); ++i)
      expected[&inside(i / columns, i % columns) - all.data()] = result.cells[i].value;
    check_close(all, expected, tolerance);
  }

  Vector all;
  Matrix inside;
  Values expected;
};

TEST_CASE("a small expression into an existing tensor allocates nothing") {
  set_num_threads(2);
  const Matrix a = randn<float>({1, 16});
  const Matrix out = zeros<float>({1, 16});
  const Values expected = values_of(plain::sigmoid(mirror(a) * mirror(a) + mirror(a)));
  const MemoryStats before = memory_stats();
  const long allocations_before = allocations;
  out.assign(sigmoid(a * a + a));
  CHECK_EQ(allocations - allocations_before, 0);
  CHECK_EQ(memory_stats().peak_in_use, before.peak_in_use);
  CHECK_EQ(memory_stats().cached, before.cached);
  check_close(out, expected);
}

TEST_CASE("a map of any length and alignment writes only its target, which may be its operand") {
  for (const Index columns : {1, 3, 4, 5, 15, 16, 17, 31, 32, 33, 255, 256, 257, 287, 288, 300}) {
    for (const Index offset : {0, 1, 15}) {
      for (const Index rows : {1, 3}) {
        INFO(rows, " x ", columns, " at ", offset);
        Framed x(rows, columns, offset, rows - 1);
        const Matrix y = randn<float>({rows, columns});
        const plain::Array expected = plain::sigmoid(mirror(x.inside) * mirror(y) + mirror(x.inside));
        x.inside.assign(sigmoid(x.inside * y + x.inside));
        x.check(expected);
      }
    }
  }
}

TEST_CASE("sums of rows have the same bits with a plan and without") {
  for (const Index rows : {1, 17, 64, 130}) {
    for (const Index columns : {64, 100, 1001}) {
      const Matrix x = randn<float>({rows, columns});
      const Vector every_other = slice<0>(zeros<float>({2 * rows}), 0, 2 * rows, 2);
      set_num_threads(1);
      const Vector unplanned = sum<1>(x);
      check_close(unplanned, values_of(plain::sum<1>(mirror(x))));
      set_num_threads(2);
      check_equal(every_other.assign(sum<1>(x)), values(unplanned));
    }
  }
}

TEST_CASE("a sum down wide rows takes each row once") {
  for (const Index rows : {1, 2, 3, 127, 129, 300, 1403}) {
    INFO(rows);
    const Matrix x = floor(8 * randn<float>({rows, 200}));
    const Matrix column = floor(8 * randn<float>({rows, 1}));
    const Vector row = floor(8 * randn<float>({200}));
    check_equal(sum<0>(x * column + row), values_of(plain::sum<0>(mirror(x) * mirror(column) + mirror(row))));
  }
}

TEST_CASE("a small product of any number of whole vectors") {
  const Matrix x = randn<float>({21, 40});
  for (Index columns = 4; columns <= 96; columns += 4) {
    INFO(columns);
    const Matrix w = randn<float>({40, columns});
    check_close(matmul(x, w), values_of(plain::matmul(mirror(x), mirror(w))));
  }
}

TEST_CASE("a reduction that ends in a logarithm has the same bits on any number of threads") {
  const Matrix x = randn<float>({1000, 100});
  set_num_threads(1);
  const Values alone = values(logsumexp<1>(x));
  set_num_threads(2);
  check_equal(logsumexp<1>(x), alone);
}

TEST_CASE("a fold of eight operands") {
  const Matrix x = ones<float>({300, 300});
  set_num_threads(2);
  check_equal(sum(x + x + x + x + x + x + x + x), {720'000});
}

TEST_CASE("long products of a vector stay accurate") {
  const Vector tenths = full<float>({400'000}, 0.1F);
  check_close(matmul(slice<0>(tenths, 0, 16384), ones<float>({16384})), {1638.4}, 2e-6);
  check_close(matmul(tenths, ones<float>({400'000, 3})), Values(3, 40'000), 1e-5);
}

TEST_CASE("NaN anywhere in a row is its maximum, and spoils only that row's softmax") {
  for (const Index columns : {10, 64, 77}) {
    const Matrix x = randn<float>({columns + 1, columns});
    for (Index i = 0; i < columns; ++i) x(i, i) = static_cast<float>(i % 2 == 0 ? not_a_number : -not_a_number);
    check_equal(max<1>(x), values_of(plain::max<1>(mirror(x))));
    check_close(softmax(x), values_of(plain::softmax(mirror(x))));
  }
}

TEST_CASE("short rows take a row or a column of factors") {
  for (const Index columns : {2, 3, 7, 8, 9}) {
    const Matrix x = randn<float>({10'001, columns});
    const Matrix column = randn<float>({10'001, 1});
    const Matrix row = randn<float>({1, columns});
    check_close(sigmoid(x * column + row), values_of(plain::sigmoid(mirror(x) * mirror(column) + mirror(row))));
    const Matrix factor = randn<float>({1, 1});
    const Values expected = values_of(plain::sigmoid(mirror(x) * mirror(factor) + mirror(row)));
    check_close(x.assign(sigmoid(x * factor + row)), expected);
  }
}

TEST_CASE("results that are streamed past the caches are whole, at any alignment") {
  detail::host::least_streamed_bytes = 1;
  set_num_threads(2);
  for (const Index columns : {33, 64, 200, 513, 1501}) {
    for (const Index offset : {0, 3}) {
      for (const Index gap : {0, 5}) {
        INFO(columns, " columns at ", offset, ", gap ", gap);
        const Index rows = 70'000 / columns;
        const Matrix x = randn<float>({rows, columns});
        const Vector w = randn<float>({columns});
        Framed out(rows, columns, offset, gap);
        out.inside.assign(x * w + w);
        out.check(mirror(x) * mirror(w) + mirror(w));
        out.inside.assign(rms_norm(x, w, 0.5));
        out.check(plain::rms_norm(mirror(x), mirror(w), 0.5));
      }
    }
  }
  detail::host::least_streamed_bytes = 0;
}

TEST_CASE("a row stage does not keep values in a target that it has yet to read") {
  const Matrix x = randn<float>({5, 100});
  const Matrix y = randn<float>({5, 100});
  const Values expected = values_of(plain::softmax(mirror(x)) + mirror(y));
  check_close(y.assign(softmax(x) + y), expected);
  const Values twice = values_of(plain::softmax(mirror(x)) + mirror(x));
  check_close(x.assign(softmax(x) + x), twice);
}

TEST_CASE("a reduction down a few columns takes each row once, on any number of threads") {
  for (const Index columns : {2, 3, 17, 63}) {
    for (const Index rows : {260, 1001, 40'000}) {
      INFO(rows, " x ", columns);
      const Matrix x = floor(8 * randn<float>({rows, columns}));
      const Matrix column = floor(2 * randn<float>({rows, 1}));
      const Vector row = floor(8 * randn<float>({columns}));
      check_equal(sum<0>(x * column + row), values_of(plain::sum<0>(mirror(x) * mirror(column) + mirror(row))));
      check_equal(argmax<0>(x), values_of(plain::argmax<0>(mirror(x))));
      const Tensor batches = reshape(slice<0>(x, 0, rows / 2 * 2), {2, -1, columns});
      check_equal(sum<1>(batches), values_of(plain::sum<1>(mirror(batches))));
      set_num_threads(1);
      const Values alone = values(sum<0>(x * 0.3));
      set_num_threads(2);
      check_equal(sum<0>(x * 0.3), alone);
    }
  }
}

TEST_CASE_TEMPLATE("elements of any size are transposed and gathered", T, std::uint8_t, bfloat16, float, Index) {
  for (const Index rows : {2, 15, 16, 300}) {
    for (const Index columns : {8, 17, 333}) {
      const Tensor<T, 2> x = cast<T>(randint<Index>(0, 256, {rows, columns}));
      const Tensor picks = randint<Index>(-columns, columns, {columns + 30});
      Values turned, picked;
      for (Index i = 0; i < rows * columns; ++i) turned.push_back(static_cast<double>(x(i % rows, i / rows)));
      for (Index i = 0; i < rows * picks.numel(); ++i)
        picked.push_back(static_cast<double>(x(i / picks.numel(), picks(i % picks.numel()))));
      check_equal(clone(x.t()), turned);
      check_equal(take<1>(x, picks), picked);
    }
  }
}

}  // namespace
}  // namespace sinter::test
