// The paths of the map, reduce and row kernels that only large shapes take, against plain loops in double.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <sstream>
#include <string>
#include <vector>

#include "sinter/cuda/list.hpp"
#include "sinter/sinter.hpp"
#include "support/test.hpp"

namespace sinter::test {
namespace {

/// A tensor of small whole numbers, which every element type holds and adds exactly, and the same numbers on the host.
/// It starts `offset` elements into its memory.
template <class T = float>
struct Cube {
  Cube(Index batches, Index rows, Index columns, Index offset = 0) : rows(rows), columns(columns) {
    const Index count = batches * rows * columns;
    std::vector<T> elements;
    for (Index i = -offset; i < count; ++i) {
      const auto n = static_cast<std::uint32_t>(i + count);
      const double value = (n * n * 2654435761U >> 16U) % 13;
      elements.push_back(static_cast<T>(value));
      if (i >= 0) cells.push_back(value);
    }
    const Tensor memory = from_vector<T>(elements, {offset + count}, device);
    tensor = reshape(slice<0>(memory, offset, offset + count), {batches, rows, columns});
  }

  double operator()(Index batch, Index row, Index column) const {
    return cells[(batch * rows + row) * columns + column];
  }
  double operator()(Index row, Index column) const { return (*this)(0, row, column); }
  Tensor<T, 2, Cuda> matrix() const { return select<0>(tensor, 0); }

  Index rows;
  Index columns;
  Values cells;
  Tensor<T, 3, Cuda> tensor;
};

template <class Element>
Values tabulate(Index rows, Index columns, Element element) {
  Values all;
  for (Index i = 0; i < rows * columns; ++i) all.push_back(element(i / columns, i % columns));
  return all;
}

template <class Term>
double total(Index count, Term term) {
  double sum = 0;
  for (Index i = 0; i < count; ++i) sum += term(i);
  return sum;
}

template <class E>
bool says(const E& expression, const char* words) {
  std::ostringstream text;
  text << explain(expression);
  return text.str().find(words) != std::string::npos;
}

template <class A, class B>
void check_transposed(Index batches, Index rows, Index columns, Index offset) {
  INFO(batches, " x ", rows, " x ", columns, " from ", offset);
  const Cube<A> a(batches, rows, columns, offset);
  const Cube<B> b(batches, columns, rows, 3);
  const Cube<A> c(batches, columns, rows);
  const auto sum = a.tensor + cast<A>(transpose<1, 2>(b.tensor)) * transpose<1, 2>(c.tensor);
  CHECK(says(sum, "in shared memory"));
  a.tensor.assign(sum);
  check_equal(a.tensor, tabulate(batches * rows, columns, [&](Index i, Index j) {
                return a(i, j) + b(i / rows, j, i % rows) * c(i / rows, j, i % rows);
              }));
}

TEST_CASE("unaligned transposed operands go through shared memory") {
  check_transposed<float, std::uint8_t>(1, 33, 35, 0);
  check_transposed<float, std::uint8_t>(1, 64, 128, 0);  // Only the transposed bytes are unaligned.
  check_transposed<float, std::uint8_t>(3, 70, 191, 5);
  check_transposed<float, std::uint8_t>(11, 131, 323, 1);  // Enough blocks for higher tiles.
  check_transposed<float16, float16>(2, 45, 301, 13);
  check_transposed<double, float>(2, 67, 131, 3);
}

TEST_CASE("the highest tiles, and operands that do not fit shared memory") {
  const Cube a(33, 101, 67);  // Batches enough for tiles of 64 and of 96 rows.
  const Tensor turned = transpose<1, 2>(a.tensor);
  const Cube b(33, 67, 101);
  const auto from_a = [&](Index i, Index j) { return a(i / 67, j, i % 67); };
  check_equal(b.tensor - turned, tabulate(33 * 67, 101, [&](Index i, Index j) { return b(i, j) - from_a(i, j); }));
  const auto from_b = [&](Index i, Index j) { return b(i / 101, j, i % 101); };
  check_equal(a.tensor - transpose<1, 2>(b.tensor),
              tabulate(33 * 101, 67, [&](Index i, Index j) { return a(i, j) - from_b(i, j); }));

  const Tensor one = select<0>(turned, 0);
  const auto many = b.matrix() - one - one - one - one;
  CHECK(!says(many, "in shared memory"));
  check_equal(many, tabulate(67, 101, [&](Index i, Index j) { return b(i, j) - 4 * a(j, i); }));
}

TEST_CASE("a map of many inputs, of two sizes and in every layout") {
  // Vectors; scalars, with operands that are skewed unlike the target; and a transposed operand that is staged.
  for (const Sizes& shape : {Sizes{40, 264, 0}, Sizes{3, 1003, 5}, Sizes{45, 301, 3}}) {
    const Index rows = shape[0];
    const Index columns = shape[1];
    INFO(rows, " x ", columns);
    const Cube a(2, rows, columns, shape[2]);
    const Cube<float16> narrow(2, rows, columns, shape[2]);
    const Cube turned(1, columns, rows);
    const auto all = a.matrix() * select<0>(a.tensor, 1) + slice<1>(a.matrix(), 0, 1) - turned.matrix().t() +
                     cast<float>(narrow.matrix() - select<0>(narrow.tensor, 1));
    CHECK(says(all, "in shared memory") == (rows == 45));
    check_equal(all, tabulate(rows, columns, [&](Index i, Index j) {
                  return a(i, j) * a(1, i, j) + a(i, 0) - turned(j, i) + narrow(i, j) - narrow(1, i, j);
                }));
  }
}

TEST_CASE("a block takes several tiles of a thin transpose") {
  for (const Index rows : {2, 3, 8, 13, 32}) {
    for (const Index columns : {1024, 1027}) {
      INFO(rows, " x ", columns);
      const Cube a(1, rows, columns);
      const Cube b(1, columns, rows);
      check_equal(a.matrix() - b.matrix().t(),
                  tabulate(rows, columns, [&](Index i, Index j) { return a(i, j) - b(j, i); }));
      // The copy that a reshape adds has the same tiles.
      check_equal(reshape(b.matrix().t(), {-1}), tabulate(rows, columns, [&](Index i, Index j) { return b(j, i); }));
    }
  }
  CHECK(says(Cube(1, 16, 1024).matrix() - Cube(1, 1024, 16).matrix().t(), " 16 blocks"));
}

TEST_CASE("a reduction adds its vectors in batches, and then the rest") {
  // Batches along the columns, down the rows, with a ragged vector, and none as the rows are unaligned.
  for (const Sizes& shape : {Sizes{3, 23004}, Sizes{2311, 44}, Sizes{1, 70003}, Sizes{301, 263}}) {
    const Index rows = shape[0];
    const Index columns = shape[1];
    INFO(rows, " x ", columns);
    const Cube a(1, rows, columns);
    const Tensor x = a.matrix();
    check_equal(sum<0>(x),
                tabulate(1, columns, [&](Index, Index j) { return total(rows, [&](Index i) { return a(i, j); }); }));
    check_equal(sum<1>(x),
                tabulate(rows, 1, [&](Index i, Index) { return total(columns, [&](Index j) { return a(i, j); }); }));
    const Tensor part = slice<1>(x, 0, columns - 5);
    const Tensor first = slice<0>(part, 0, 1);
    const auto product = [&](Index k) { return a(k / (columns - 5), k % (columns - 5)) * a(0, k % (columns - 5)); };
    check_equal(sum(part * first), {total(rows * (columns - 5), product)});
    const Index peak = rows * columns * 2 / 3;
    slice<0>(reshape(x, {-1}), peak, peak + 9).assign(20);
    check_equal(argmax(x), {static_cast<double>(peak)});
  }
}

Values plain_layer_norm(const Cube<>& x, const Cube<>& weight) {
  Values all;
  for (Index i = 0; i < x.rows; ++i) {
    const auto count = static_cast<double>(x.columns);
    const double mean = total(x.columns, [&](Index j) { return x(i, j); }) / count;
    const double variance = total(x.columns, [&](Index j) { return std::pow(x(i, j) - mean, 2); }) / count;
    for (Index j = 0; j < x.columns; ++j)
      all.push_back(((x(i, j) - mean) / std::sqrt(variance + 1e-5) + 1) * weight(0, j));
  }
  return all;
}

TEST_CASE("short rows share a warp's registers") {
  // From a thread for each row to a warp, with a last warp that is partly past the rows. Many rows take fewer threads.
  for (const Sizes& shape : {Sizes{37, 4}, Sizes{37, 12}, Sizes{5, 60}, Sizes{17001, 20}, Sizes{2301, 100}}) {
    INFO(shape[0], " x ", shape[1]);
    const Cube x(1, shape[0], shape[1]);
    const Cube weights(1, 1, shape[1]);
    const Tensor weight = select<0>(weights.matrix(), 0);
    const auto normalised = layer_norm(x.matrix(), weight, weight);
    CHECK(says(normalised, "held in registers"));
    check_close(normalised, plain_layer_norm(x, weights));
  }
}

TEST_CASE("short rows that are not aligned share a warp in passes") {
  for (const Sizes& shape : {Sizes{37, 3}, Sizes{17001, 10}, Sizes{4301, 49}, Sizes{2301, 101}}) {
    INFO(shape[0], " x ", shape[1]);
    const Cube x(1, shape[0], shape[1]);
    const Cube weights(1, 1, shape[1]);
    const Tensor weight = select<0>(weights.matrix(), 0);
    const auto normalised = layer_norm(x.matrix(), weight, weight);
    if (shape[1] == 10) CHECK(says(normalised, "2 threads a row, a pass for each reduction"));
    check_close(normalised, plain_layer_norm(x, weights));
  }
}

TEST_CASE("16-bit rows with a fused map, of every number of chunks") {
  for (const Index columns : {8, 40, 264, 520, 776, 1024, 2056, 8192}) {
    INFO(columns, " columns");
    const Cube<bfloat16> a(2, 5, columns);
    const auto gap = cast<float>(a.matrix() - select<0>(a.tensor, 1));
    const auto shifted = gap - sum<-1>(gap, keepdims);
    CHECK(says(shifted, "held in registers"));
    const auto plain_gap = [&](Index i, Index j) { return a(0, i, j) - a(1, i, j); };
    const Values sums =
        tabulate(5, 1, [&](Index i, Index) { return total(columns, [&](Index j) { return plain_gap(i, j); }); });
    check_equal(shifted, tabulate(5, columns, [&](Index i, Index j) { return plain_gap(i, j) - sums[i]; }));
  }
}

/// The two passes of the definition, so that infinities and NaN go as they do there.
Values plain_log_softmax(const Values& cells, Index columns) {
  Values all;
  for (auto row = cells.begin(); row != cells.end(); row += columns) {
    double largest = -std::numeric_limits<double>::infinity();
    for (Index j = 0; j < columns; ++j) largest = std::fmax(largest, row[j]);
    const double powers = total(columns, [&](Index j) { return std::exp(row[j] - largest); });
    for (Index j = 0; j < columns; ++j) all.push_back(row[j] - largest - std::log(powers));
  }
  return all;
}

TEST_CASE("one pass finds a softmax's largest element and its sum") {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  constexpr Index rows = 7;
  // Scalars; vectors, with a row that begins and ends inside one; and blocks that share a row.
  for (const Index columns : {11, 1003, 17001}) {
    INFO(columns, " columns");
    Cube x(1, rows, columns);
    const auto set = [&](Index row, Index begin, Index end, float value) {
      slice<0>(select<0>(x.matrix(), row), begin, end).assign(value);
      std::fill(x.cells.begin() + row * columns + begin, x.cells.begin() + row * columns + end, value);
    };
    set(0, columns - 1, columns, 60);  // The largest comes last, so every sum before it is rescaled.
    set(1, 0, columns - 2, -infinity);
    set(2, 0, columns, -infinity);
    set(3, columns / 2, columns / 2 + 1, infinity);
    set(4, 1, 2, std::numeric_limits<float>::quiet_NaN());
    set(5, 0, columns, std::numeric_limits<float>::lowest());
    const Values expected = plain_log_softmax(x.cells, columns);
    const auto logs = log_softmax(x.matrix());
    CHECK(says(logs, columns > 11 ? "vector accesses" : "scalar accesses"));
    if (columns == 17001) CHECK(says(logs, "56 blocks, 4 blocks a row"));
    check_close(logs, expected);

    // A target that is skewed otherwise takes its results in scalars.
    const Tensor shifted = Cube(1, rows, columns, 1).matrix();
    shifted.assign(logs);
    check_close(shifted, expected);
  }
}

TEST_CASE("a repeated softmax finds its sum, whether or not its fold runs again") {
  for (const Index columns : {1003, 17001}) {
    INFO(columns, " columns");
    const Cube a(1, 3, columns);
    for (const Cube<>& b : {a, Cube(1, 3, columns, 4)}) {
      const auto logs = log_softmax(a.matrix()) + max<-1>(log_softmax(b.matrix()), keepdims) +
                        max<-1>(log_softmax(a.matrix()), keepdims);
      const Values plain = plain_log_softmax(a.cells, columns);
      check_close(logs, tabulate(3, columns, [&](Index i, Index j) {
                    const auto row = plain.begin() + i * columns;
                    return row[j] + 2 * *std::max_element(row, row + columns);
                  }));
    }
  }
}

TEST_CASE("blocks that share a column sum fit one wave") {
  for (const Index columns : {1024, 2048, 5120}) {
    std::stringstream plan;
    plan << explain(sum<0>(empty<float>({2048, columns}, device)));
    plan.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
    Index blocks = 0;
    plan >> blocks;
    INFO(plan.str());
    CHECK(blocks <= detail::cuda::plenty_of_blocks);
    CHECK(blocks > detail::cuda::plenty_of_blocks / 2);
  }
}

TEST_CASE("a wave of blocks shares the tiles of a gradient norm") {
  // More tiles than blocks, a ragged end, an unaligned tensor and an empty one.
  const Cube large(1, 1, 2200003);
  const Cube unaligned(1, 1, 9001, 1);
  std::vector<detail::ListEntry> list;
  double squares = 0;
  for (const Cube<>* cube : {&unaligned, &large}) {
    list.push_back({nullptr, cube->tensor.data(), cube->columns, nullptr, nullptr});
    list.push_back({});
    squares += total(cube->columns, [&](Index j) { return (*cube)(0, j) * (*cube)(0, j); });
  }
  const Tensor result = zeros<double>({2}, device);
  detail::ListStages<Cuda>::norm<float>(device, list, reinterpret_cast<detail::ListNorm*>(result.data()), false);
  check_equal(result, {std::sqrt(squares), squares});
}

TEST_CASE("blocks share a long row") {
  for (const Sizes& shape : {Sizes{1, 70001}, Sizes{3, 16388}, Sizes{5, 20011}}) {
    INFO(shape[0], " x ", shape[1]);
    const Cube x(1, shape[0], shape[1]);
    const Cube weights(1, 1, shape[1], shape[1] % 4);
    const Tensor weight = select<0>(weights.matrix(), 0);
    const auto normalised = layer_norm(x.matrix(), weight, weight);
    CHECK(says(normalised, "blocks a row"));
    const Tensor result = normalised;
    check_close(result, plain_layer_norm(x, weights));

    // A replay finds the counters as the last left them, and gives the same bits.
    const Tensor again = zeros_like(result);
    auto step = capture(device, [&] { again.assign(normalised); });
    step();
    again.assign(0);
    step();
    check_equal(again, values(result));
    x.matrix().assign(normalised);
    check_equal(x.matrix(), values(result));
  }
}

TEST_CASE("equal folds of a shared row take one pass, and others one each") {
  const Cube a(1, 2, 17003);
  for (const Cube<>& b : {a, Cube(1, 2, 17001), Cube(1, 2, 5)}) {
    const auto gap = sum<-1>(a.matrix()) - 2 * sum<-1>(b.matrix());
    CHECK(says(gap, b.columns == a.columns ? "16 blocks, 4 blocks a row" : "24 blocks, 4 blocks a row"));
    check_equal(gap, tabulate(2, 1, [&](Index i, Index) {
                  return total(a.columns, [&](Index j) { return a(i, j); }) -
                         2 * total(b.columns, [&](Index j) { return b(i, j); });
                }));
  }
}

// Shared memory for each reducer would add up to more than a kernel may have.
TEST_CASE("a row stage with five reducers assembles and runs") {
  for (const Index columns : {Index{256}, Index{9001}}) {
    const Cube<double> a(1, 2, columns);
    const Tensor x = a.matrix();
    const auto all = logsumexp<-1>(x) + max<-1>(x) + norm<-1>(x) + mean<-1>(x) + cast<double>(argmin<-1>(x));
    static_assert(stage_count<decltype(all)> == 1);
    check_close(all,
                tabulate(2, 1,
                         [&](Index i, Index) {
                           const auto row = a.cells.begin() + i * columns;
                           const auto [lowest, highest] = std::minmax_element(row, row + columns);
                           return std::log(total(columns, [&](Index j) { return std::exp(row[j]); })) + *highest +
                                  std::sqrt(total(columns, [&](Index j) { return row[j] * row[j]; })) +
                                  total(columns, [&](Index j) { return row[j]; }) / static_cast<double>(columns) +
                                  static_cast<double>(lowest - row);
                         }),
                1e-11);
  }
}

}  // namespace
}  // namespace sinter::test
