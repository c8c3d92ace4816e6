// Pooling and its gradients: against plain loops in double, at random shapes, options and layouts.

#include "sinter/nn.hpp"
#include "support/mirrored.hpp"
#include "support/trials.hpp"

namespace sinter::test::pooling_cases {
namespace {

/// The cells of a window that are not padding, and what its mean divides by.
struct Span {
  Index begin;
  Index end;
  Index divisor;
};
using Spans = std::vector<Span>;

/// Random options for one axis, with the windows that they give.
struct Axis {
  Index length;
  Index kernel;
  Index stride;
  Index padding;
  Spans spans;
};

Axis sliding(Trial& t, Index length, bool ceil_mode, bool counts_padding) {
  const Index kernel = 1 + t.below(t.one_in(4) ? length : std::min<Index>(length, 4));
  Axis axis{length, kernel, std::max(kernel / 8, 1 + t.below(kernel + 1)), t.below(kernel / 2 + 1), {}};
  const Index padded_end = length + axis.padding;
  for (Index start = -axis.padding; start < length; start += axis.stride) {
    const bool is_whole = start + kernel <= padded_end;
    if (!is_whole && (!ceil_mode || start - axis.stride + kernel >= padded_end)) break;
    const Index begin = std::max<Index>(start, 0);
    const Index end = std::min(start + kernel, length);
    axis.spans.push_back({begin, end, counts_padding ? std::min(start + kernel, padded_end) - start : end - begin});
  }
  return axis;
}

Spans adaptive(Index length, Index count) {
  Spans spans;
  for (Index i = 0; i < count; ++i) {
    const auto begin = static_cast<Index>(std::floor(static_cast<double>(i * length) / static_cast<double>(count)));
    const auto end = static_cast<Index>(std::ceil(static_cast<double>((i + 1) * length) / static_cast<double>(count)));
    spans.push_back({begin, end, end - begin});
  }
  return spans;
}

/// A sequence is a plane of one row.
struct Reference {
  bool is_max;
  Spans rows;
  Spans columns;

  /// Calls `visit(result, cell, weight)` for each cell of x that goes into a result.
  template <class Visit>
  void for_each_term(const plain::Array& x, Visit visit) const {
    const Index width = x.shape.back();
    const Index height = x.rank() == 4 ? x.shape[2] : 1;
    Index result = 0;
    for (Index plane = 0; plane < x.shape[0] * x.shape[1]; ++plane) {
      for (const Span& row : rows) {
        for (const Span& column : columns) {
          Index winner = -1;
          for (Index i = row.begin; i < row.end; ++i) {
            for (Index j = column.begin; j < column.end; ++j) {
              const Index cell = (plane * height + i) * width + j;
              const double value = x.cells[cell].value;
              if (winner < 0 || value > x.cells[winner].value || std::isnan(value)) winner = cell;
              if (!is_max) visit(result, cell, 1 / static_cast<double>(row.divisor * column.divisor));
            }
          }
          if (is_max) visit(result, winner, 1.0);
          ++result;
        }
      }
    }
  }

  plain::Array operator()(const plain::Array& x) const {
    Sizes shape = x.shape;
    shape[2] = std::ssize(rows);
    shape.back() = std::ssize(columns);
    plain::Array y(shape, std::vector<plain::Number>(plain::count(shape)));
    // The inputs are sixteenths, whose sums are exact.
    for_each_term(x, [&](Index result, Index cell, double weight) {
      y.cells[result].value += weight * x.cells[cell].value;
      y.cells[result].error += weight * x.cells[cell].error;
    });
    for (plain::Number& cell : y.cells) cell = plain::rounded(cell.value, cell.error + (is_max ? 0 : 1e-11));
    return y;
  }

  Values gradient(const plain::Array& x, const plain::Array& of_result) const {
    Values sums(x.cells.size());
    for_each_term(
        x, [&](Index result, Index cell, double weight) { sums[cell] += weight * of_result.cells[result].value; });
    return sums;
  }
};

/// A pooling that takes both tensors and plain arrays.
template <class Pool>
struct Both {
  plain::Array operator()(const plain::Array& x) const { return reference(x); }
  template <detail::TensorLike X>
  auto operator()(const X& x) const {
    return pool(x);
  }

  Sizes input;
  Reference reference;
  Pool pool;
};

template <class Pool>
Both<Pool> both(Sizes input, Reference reference, Pool pool) {
  return {std::move(input), std::move(reference), pool};
}

Sizes images(Trial& t) {
  const auto [batch, channels, height, width] = t.sizes<4>(on_cuda ? 0.3 : 1);
  return {batch, channels, std::max<Index>(height, 1), std::max<Index>(width, 1)};
}

template <bool IsMax>
auto sliding_2d(Trial& t) {
  const Sizes shape = images(t);
  const bool ceil_mode = t.one_in(2);
  const bool counts = t.one_in(2);
  const Axis h = sliding(t, shape[2], ceil_mode, counts);
  const Axis w = sliding(t, shape[3], ceil_mode, counts);
  return both(shape, {IsMax, h.spans, w.spans}, [=](const auto& x) {
    if constexpr (IsMax) {
      return max_pool2d(x, {h.kernel, w.kernel}, {{h.stride, w.stride}, {h.padding, w.padding}, ceil_mode});
    } else {
      return avg_pool2d(x, {h.kernel, w.kernel}, {{h.stride, w.stride}, {h.padding, w.padding}, ceil_mode, counts});
    }
  });
}

template <bool IsMax>
auto sliding_1d(Trial& t) {
  const auto [batch, channels, length] = t.sizes<3>(on_cuda ? 0.3 : 1);
  const bool ceil_mode = t.one_in(2);
  const bool counts = t.one_in(2);
  const Axis w = sliding(t, std::max<Index>(length, 1), ceil_mode, counts);
  return both({batch, channels, w.length}, {IsMax, {{0, 1, 1}}, w.spans}, [=](const auto& x) {
    if constexpr (IsMax) {
      return max_pool1d(x, w.kernel, {.stride = w.stride, .padding = w.padding, .ceil_mode = ceil_mode});
    } else {
      return avg_pool1d(x, w.kernel, {w.stride, w.padding, ceil_mode, counts});
    }
  });
}

auto adaptive_2d(Trial& t) {
  const Sizes shape = images(t);
  const Index height = t.or_one(t.below(std::min<Index>(2 * shape[2], 12)) + 1);
  const Index width = t.one_in(20) ? 0 : t.or_one(t.below(std::min<Index>(2 * shape[3], 12)) + 1);
  return both(shape, {false, adaptive(shape[2], height), adaptive(shape[3], width)},
              [=](const auto& x) { return adaptive_avg_pool2d(x, {height, width}); });
}

template <class T, int Rank>
Input<T, Rank> input_of(Trial& t, const Sizes& shape) {
  if constexpr (Rank == 3) {
    return t.input<T>(shape[0], shape[1], shape[2]);
  } else {
    return t.input<T>(shape[0], shape[1], shape[2], shape[3]);
  }
}

/// Through a transpose, so that the gradient that arrives and the one that is written both have unusual strides.
template <class T, int Rank, class Pool>
void check_gradient(Trial& t, const Pool& pool) {
  const auto x = input_of<T, Rank>(t, pool.input);
  const plain::Array expected = pool(Trial::read(x));
  t.without_specials();
  const auto g = input_of<T, Rank>(t, expected.shape);
  const Variable stored = parameter(clone(transpose<1, -1>(Trial::tensor(x))));
  Values sums = pool.reference.gradient(Trial::read(x), Trial::read(g));
  for (int pass = 0; pass < 2; ++pass) {
    const Variable y = pool(transpose<1, -1>(stored));
    check_close(y, values_of(expected));
    Variable(sum(y * Trial::tensor(g))).backward();
    check_close(transpose<1, -1>(stored.grad()), sums, 1e-4);
    for (double& total : sums) total *= 2;
  }
}

TEST_CASE("pooling of any layout") {
  trials("max_pool2d", [](Trial& t) {
    const auto pool = sliding_2d<true>(t);
    t.check(pool, input_of<float, 4>(t, pool.input));
  });
  trials("avg_pool2d", [](Trial& t) {
    const auto pool = sliding_2d<false>(t);
    t.check(pool, input_of<float, 4>(t, pool.input));
  });
  trials("adaptive_avg_pool2d", [](Trial& t) {
    const auto pool = adaptive_2d(t);
    t.check(pool, input_of<float, 4>(t, pool.input));
  });
  trials("max_pool1d in bfloat16", [](Trial& t) {
    const auto pool = sliding_1d<true>(t);
    t.check(pool, input_of<bfloat16, 3>(t, pool.input));
  });
}

TEST_CASE("pooling between two maps, which may broadcast its result") {
  trials("avg_pool1d in double between maps", [](Trial& t) {
    const auto pool = sliding_1d<false>(t);
    const Sizes& shape = pool.input;
    const Index count = std::ssize(pool.reference.columns);
    t.check([&pool](auto x, auto shift, auto other) { return relu(pool(x + shift)) - other; },
            input_of<double, 3>(t, shape), t.input<double>(shape[1], t.or_one(shape[2])),
            t.input<double>(t.or_one(shape[0]), shape[1], count == 1 ? 1 + t.below(3) : t.or_one(count)));
  });
}

TEST_CASE("the gradients of pooling") {
  trials("the gradient of max_pool2d", [](Trial& t) { check_gradient<float, 4>(t, sliding_2d<true>(t)); });
  trials("the gradient of avg_pool2d", [](Trial& t) { check_gradient<float, 4>(t, sliding_2d<false>(t)); });
  trials("the gradient of adaptive_avg_pool2d", [](Trial& t) { check_gradient<float, 4>(t, adaptive_2d(t)); });
  trials("the gradient of avg_pool1d", [](Trial& t) { check_gradient<float, 3>(t, sliding_1d<false>(t)); });
}

TEST_CASE("max pooling keeps a NaN, and padding never wins") {
  const Values cells{2, not_a_number, 7, not_a_number, -inf, -inf, -inf, -inf, 3, 3, 1, 3};
  const Variable x = parameter(from_vector<float>(std::vector<float>(cells.begin(), cells.end()), {1, 1, 12}, device));
  check_equal(max_pool1d(x.value(), 4), {not_a_number, -inf, 3});
  Variable(sum(max_pool1d(x, 4))).backward();
  check_equal(x.grad(), {0, 0, 0, 1, 1, 0, 0, 0, 1, 0, 0, 0});
  check_equal(max_pool1d(from_vector<float>({-5, -6, -7}, {1, 1, 3}, device), 2, {.padding = 1}), {-5, -6});
}

TEST_CASE("adaptive windows differ where the sizes do not divide") {
  check_close(adaptive_avg_pool2d(from_vector<float>({1, 9, 2, 3, 8}, {1, 1, 1, 5}, device), {1, 3}),
              {5, 14. / 3, 5.5});
  check_equal(adaptive_avg_pool2d(from_vector<float>({2, 6}, {1, 1, 1, 2}, device), {1, 3}), {2, 4, 6});
}

TEST_CASE("pooling is one stage with the maps around it") {
  const Tensor x = ones<float>({2, 3, 8, 8}, device);
  static_assert(stage_count<decltype(relu(max_pool2d(x * 2, 2)) + 1)> == 1);
  static_assert(stage_count<decltype(reshape(adaptive_avg_pool2d(x, 1), {2, 3}))> == 1);
  static_assert(stage_count<decltype(avg_pool2d(relu(matmul(x, x)), 2))> == 2);
  CHECK_EQ(explain(max_pool2d(x, 2)).find("1. pool max(a)"), 0);
  CHECK_EQ(sizes(max_pool2d(x, 9, {.stride = 2, .ceil_mode = true})), Sizes{2, 3, 1, 1});
}

TEST_CASE("pooling refuses windows that do not fit") {
  const Tensor x = ones<float>({1, 2, 3, 4}, device);
  check_throws<ValueError>([&] { max_pool2d(x, 2, {.stride = 0}); }, {"max_pool2d", "stride", "[0, 0]"});
  check_throws<ValueError>([&] { avg_pool1d(select<0>(x, 0), 0); }, {"avg_pool1d", "kernel", "not 0"});
  check_throws<ValueError>([&] { avg_pool2d(x, 3, {.padding = {1, 2}}); }, {"half the kernel", "[1, 2] for [3, 3]"});
  check_throws<ValueError>([&] { adaptive_avg_pool2d(x, -1); }, {"adaptive_avg_pool2d", "size", "-1"});
  check_throws<ShapeError>([&] { max_pool2d(x, {6, 2}, {.padding = 1}); }, {"[6, 2]", "[1, 2, 3, 4]", "[1, 1]"});
  check_throws<ShapeError>([&] { adaptive_avg_pool2d(slice<2>(x, 0, 0), 1); }, {"[1, 2, 0, 4]"});
  check_throws<ShapeError>([&] { adaptive_avg_pool2d(x, 65536); }, {"[1, 2, 65536, 65536]"});
}

}  // namespace
}  // namespace sinter::test::pooling_cases
