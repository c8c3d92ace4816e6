// Products read quantised weights in place, and give what the dequantised ones would. The Cuda tests run again with
// each value of SINTER_PRODUCTS.

#include "sinter/nn.hpp"
#include "support/quantized.hpp"

namespace sinter::test::quantized_products {
namespace {

/// Row-major numbers.
struct Grid {
  double at(Index row, Index column) const { return cells[static_cast<std::size_t>(row * columns + column)]; }
  Grid transposed() const {
    Grid result{columns, rows, {}};
    for (Index i = 0; i < rows * columns; ++i) result.cells.push_back(at(i % rows, i / rows));
    return result;
  }

  Index rows;
  Index columns;
  Values cells;
};

/// Compares with a @ b, allowing for sums in the computed type and for one rounding to T.
template <class T>
void check_product(const Values& actual, const Grid& a, const Grid& b) {
  // The errors of the additions grow as a random walk does.
  const double of_sum = (std::same_as<T, double> ? 0x1p-52 : 0x1p-23) * (2 + std::sqrt(static_cast<double>(a.columns)));
  constexpr double of_result = std::same_as<T, bfloat16> ? 0x1p-8 : std::same_as<T, float16> ? 0x1p-11 : 0;
  REQUIRE_EQ(std::ssize(actual), a.rows * b.columns);
  std::string problem;
  for (Index i = 0; i < a.rows * b.columns && problem.empty(); ++i) {
    double sum = 0;
    double size = 0;
    for (Index k = 0; k < a.columns; ++k) {
      const double term = a.at(i / b.columns, k) * b.at(k, i % b.columns);
      sum += term;
      size += std::abs(term);
    }
    const double found = actual[static_cast<std::size_t>(i)];
    if (std::abs(found - sum) <= of_sum * size + of_result * (std::abs(sum) + 0x1p-14)) continue;
    problem = detail::text({"element ", i, " is ", found, ", not ", sum, " (off by ", found - sum, ")"});
  }
  CHECK_EQ(problem, "");
}

/// A part of an axis: most often all of it.
struct Range {
  Range(Dice& dice, Index its_count) : count(its_count) {
    if (dice.one_in(4)) begin = dice.one_in(2) ? 32 : dice.below(40);
    if (dice.one_in(16)) step = 2;
    size = begin + count * step + (dice.one_in(4) ? dice.below(40) : 0);
  }
  Index end() const { return begin + count * step; }

  Index count;
  Index begin = 0;
  Index step = 1;
  Index size;
};

/// Rows on both sides of the limit of each kernel.
Index draw_rows(Dice& dice) {
  constexpr Index choices[] = {1, 1, 1, 1, 2, 3, 4, 5, 8, 9, 13, 33, 70};
  return choices[dice.below(std::ssize(choices))];
}

/// Calls `check(q, w, rows)` with a slice of quantised weights, and the numbers that a product of type T sees in it.
template <class T, class Check>
void with_weights(Trial& t, const Check& check) {
  constexpr Index groups[] = {32, 32, 32, 32, 64, 96, 16, 8, 4, 7, 1, 1000};
  const Index group = groups[t.below(std::ssize(groups))];
  const Index rows = draw_rows(t);
  auto [outputs, inputs] = t.sizes<2>(on_cuda ? 1 : 4);
  if (t.one_in(2)) inputs = detail::divide_up(inputs, 32) * 32;
  const Range down(t, std::min<Index>(outputs, 2500));
  const Range along(t, std::min<Index>(inputs, 20000));
  INFO(rows, " rows, ", down.count, " x ", along.count, " from ", along.begin, ", group ", group);

  const Values stored = uneven_numbers<T>(t, down.size * along.size);
  const Grid all{down.size, along.size, rounded_to<T>(plain_quantized<T>(stored, along.size, group))};
  Grid w{down.count, along.count, {}};
  for (Index row = down.begin; row < down.end(); row += down.step) {
    for (Index column = along.begin; column < along.end(); column += along.step) w.cells.push_back(all.at(row, column));
  }
  const auto q = quantize(tensor_of<T>(stored, down.size, along.size), {.group = group});
  check(slice<1>(slice<0>(q, down.begin, down.end(), down.step), along.begin, along.end(), along.step), w, rows);
}

/// A matrix of random numbers, in either order.
template <class T>
std::pair<Tensor<T, 2, Device>, Grid> draw_matrix(Dice& dice, Index rows, Index columns) {
  const Grid grid{rows, columns, uneven_numbers<T>(dice, rows * columns)};
  if (dice.one_in(5)) return {tensor_of<T>(grid.transposed().cells, columns, rows).t(), grid};
  return {tensor_of<T>(grid.cells, rows, columns), grid};
}

template <class T>
void check_linear(Trial& t) {
  with_weights<T>(t, [&](const auto& q, const Grid& w, Index rows) {
    const auto x = draw_matrix<T>(t, rows, w.columns);
    const Tensor y = empty<T>({rows, w.rows}, device);
    t.run([&] { y.assign(linear(x.first, q)); });
    check_product<T>(values(y), x.second, w.transposed());
    const auto g = draw_matrix<T>(t, rows, w.rows);
    check_product<T>(values(matmul(g.first, q)), g.second, w);
  });
}

TEST_CASE("quantised weights on the right of a product, in both orientations") {
  trials("quantised float weights", check_linear<float>);
  trials("quantised double weights", check_linear<double>);
  trials("quantised bfloat16 weights", check_linear<bfloat16>);
  trials("quantised float16 weights", check_linear<float16>);
}

TEST_CASE("quantised weights on the left of a product") {
  trials("quantised weights times a matrix or a vector", [](Trial& t) {
    with_weights<float>(t, [&](const auto& q, const Grid& w, Index columns) {
      const auto x = draw_matrix<float>(t, w.columns, columns);
      check_product<float>(values(matmul(q, x.first)), w, x.second);
      if (columns == 1) check_product<float>(values(matmul(q, select<1>(x.first, 0))), w, x.second);
    });
  });
}

TEST_CASE("batches of quantised weights") {
  Dice dice(3);
  constexpr Index outputs = 10;
  for (const Index inputs : {64, 45}) {
    const Values w = uneven_numbers<float>(dice, 2 * outputs * inputs);
    const Values plain = plain_quantized<float>(w, inputs, 32);
    const auto x = draw_matrix<float>(dice, 1, inputs);
    const Grid stacked{2 * outputs, inputs, plain};
    check_product<float>(values(matmul(x.first, quantize(tensor_of<float>(w, 2, outputs, inputs)).t())), x.second,
                         stacked.transposed());
  }
}

TEST_CASE("a gradient passes quantised weights, which the tape keeps alive") {
  trials("the gradient of the input", [](Trial& t) {
    with_weights<float>(t, [&](const auto& q, const Grid& w, Index rows) {
      const Variable x = parameter(draw_matrix<float>(t, rows, w.columns).first);
      const auto g = draw_matrix<float>(t, rows, w.rows);
      const Variable y = linear(x, q);
      eval(sum(y * g.first)).backward();
      check_product<float>(values(x.grad()), g.second, w);
    });
  });

  const Variable x = parameter(ones<float>({1, 2}, device));
  const Variable loss = sum(linear(x * 2, quantize(from_vector<float>({127, 1, -254, 6}, {2, 2}, device))));
  const Tensor reuses_memory = zeros<float>({2, 2}, device);
  loss.backward();
  check_equal(x.grad(), {-254, 14});
}

TEST_CASE("tiny and huge numbers in a product of quantised weights") {
  const Tensor w = from_vector<float>({0, 0, 0, 0, 1e-38, 0, -1e-38, 0, 7, -3, 1, 0}, {3, 4}, device);
  check_close(matmul(quantize(w, {.group = 4}), ones<float>({4}, device)), {0, 0, 5.015748}, 1e-6);

  // The sums of the values alone would overflow, without their scales.
  const auto small = quantize(full<float>({5, 64}, 0x1p-10, device));
  check_close(linear(full<float>({1, 64}, 0x1p125, device), small), Values(5, 0x1p121));
  check_close(linear(full<float>({1, 64}, 0x1p-40, device), small * 0x1p50), Values(5, 64));
}

/// The three products of a decoder's layer, for one row. `store` gives weights, and `seen` what a product reads in
/// them.
template <class T>
void check_decoder_products(Dice& dice, Index inputs, Index outputs, const auto& store, const auto& seen) {
  INFO(inputs, " -> ", outputs);
  const Values x = uneven_numbers<T>(dice, inputs);
  const Values g = uneven_numbers<T>(dice, inputs);
  const Values residual = uneven_numbers<T>(dice, outputs);
  const Values w = uneven_numbers<T>(dice, outputs * inputs);
  const Values v = uneven_numbers<T>(dice, outputs * inputs);

  double squares = 0;
  for (const double element : x) squares += element * element;
  Values h;
  for (std::size_t k = 0; k < x.size(); ++k)
    h.push_back(x[k] / std::sqrt(squares / static_cast<double>(inputs) + 0.25) * g[k]);
  const auto product = [&](const Values& row, const Values& weights) {
    Values sums(residual.size());
    for (std::size_t i = 0; i < weights.size(); ++i) sums[i / row.size()] += row[i % row.size()] * weights[i];
    return sums;
  };
  const Values projected = product(rounded_to<T>(h), seen(w, inputs));
  Values gated = product(rounded_to<T>(h), seen(v, inputs));
  Values added = product(x, seen(w, inputs));
  for (std::size_t n = 0; n < residual.size(); ++n) {
    gated[n] *= projected[n] / (1 + std::exp(-projected[n]));
    added[n] += residual[n];
  }

  const auto check = [](const auto& y, const Values& expected) {
    check_close(y, expected, detail::Half<T> ? 0x1p-7 : 2e-5);
#ifdef __CUDACC__
    const std::string plan = explain(y);
    INFO(plan);
    if (detail::cuda::product_side() != detail::cuda::ProductSide::cublas)
      CHECK_EQ(plan.find("2. "), std::string::npos);
#endif
  };
  const Tensor row = tensor_of<T>(x, 1, inputs);
  const auto normed = rms_norm(row, tensor_of<T>(g, inputs), 0.25);
  const auto first = store(tensor_of<T>(w, outputs, inputs));
  const auto second = store(tensor_of<T>(v, outputs, inputs));
  check(linear(normed, first), projected);
  check(tensor_of<T>(residual, 1, outputs) + linear(row, first), added);
  check(silu(linear(normed, first)) * linear(normed, second), gated);
}

TEST_CASE("each product of a decoder is one launch, with what stands around it") {
  Dice dice(4);
  const auto as_stored = [](const auto& w) { return w; };
  const auto exactly = [](const Values& w, Index /*inputs*/) { return w; };
  const auto narrowed = [](const auto& w) { return cast<float>(eval(cast<bfloat16>(w))); };
  const auto rounded = [](const Values& w, Index /*inputs*/) { return rounded_to<bfloat16>(w); };
  const auto in_8_bits = [](const auto& w) { return quantize(w); };
  const auto quantized = [](const Values& w, Index inputs) { return plain_quantized<float>(w, inputs, 32); };
  // The last two take more than one round of loads, and the very last leaves part of a block idle.
  constexpr std::pair<Index, Index> layers[] = {{64, 64}, {576, 96}, {1536, 16}, {3104, 259}};
  for (const std::pair<Index, Index>& layer : layers) {
    check_decoder_products<float>(dice, layer.first, layer.second, as_stored, exactly);
    check_decoder_products<bfloat16>(dice, layer.first, layer.second, as_stored, exactly);
    check_decoder_products<float>(dice, layer.first, layer.second, narrowed, rounded);
    check_decoder_products<float>(dice, layer.first, layer.second, in_8_bits, quantized);
  }
}

TEST_CASE("a few rows make no copy of quantised weights") {
#ifdef __CUDACC__
  if (detail::cuda::product_side() == detail::cuda::ProductSide::cublas) return;
#endif
  const auto check_plan = [](const std::string& plan, Index bytes) {
    INFO(plan);
    CHECK_EQ(std::count(plan.begin(), plan.end(), '\n'), 2);
    CHECK_NE(plan.find(detail::text({"reads ", bytes, " bytes"})), std::string::npos);
  };
  const auto q = quantize(ones<float>({96, 128}, device));
  const auto of_half = quantize(ones<bfloat16>({96, 128}, device));
  constexpr Index weight_bytes = 96 * 128 + 96 * 4 * 4;
  for (const Index rows : {1, 3, 8, on_cuda ? 8 : 200}) {
    const Tensor x = ones<float>({rows, 128}, device);
    const Tensor b = ones<float>({96}, device);
    check_plan(explain(linear(x, q)), weight_bytes + rows * 512);
    check_plan(explain(linear(x, q, b)), weight_bytes + rows * 512 + 384);
    check_plan(explain(matmul(slice<1>(x, 0, 96), q)), weight_bytes + rows * 384);
    check_plan(explain(linear(x, cast<float>(of_half))), weight_bytes + rows * 512);
    check_close(linear(x, q, b), Values(static_cast<std::size_t>(rows * 96), 129));
  }
}

}  // namespace
}  // namespace sinter::test::quantized_products
