#include "sinter/host/gemm.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <random>

#include "host/amx_model.hpp"
#include "support/test.hpp"

namespace sinter::test {
namespace {

using namespace detail;
using host::DotIsa;
using host::Isa;

using Random = std::mt19937_64;

Index between(Random& random, Index low, Index high) {
  return low + static_cast<Index>(random() % static_cast<std::uint64_t>(high - low + 1));
}
bool coin(Random& random) { return between(random, 0, 1) == 1; }

struct Extents {
  Index m, k, n;
  Index outer = 1;
  Index inner = 1;
};

/// A batch of matrices, in a buffer that ends with its last element. The gaps hold NaN.
struct Operand {
  Values elements;
  Matrices layout;

  Operand(Random& random, const Extents& size, Index rows, Index columns, bool transposed, bool may_be_shared) {
    const Index line = transposed ? rows : columns;
    const Index leading = coin(random) ? line : line + between(random, 1, 9);
    layout.row_stride = transposed ? 1 : leading;
    layout.column_stride = transposed ? leading : 1;
    const Index matrix = leading * (transposed ? columns : rows) + between(random, 0, 3);
    layout.batch_strides[1] = may_be_shared && coin(random) ? 0 : matrix;
    layout.batch_strides[0] = matrix * size.inner;
    elements.assign(offset(size, size.outer * size.inner - 1, rows - 1, columns - 1) + 1, not_a_number);
    // Sixteenths, which every element type holds exactly. So do sums in float, whatever their order.
    for (Index i = 0; i < size.outer * size.inner * rows; ++i) {
      const Index first = offset(size, i / rows, i % rows, 0);
      for (Index j = 0; j < columns; ++j) {
        elements[first + j * layout.column_stride] = static_cast<double>(between(random, -16, 16)) / 16;
      }
    }
  }

  Index offset(const Extents& size, Index matrix, Index row, Index column) const {
    return matrix / size.inner * layout.batch_strides[0] + matrix % size.inner * layout.batch_strides[1] +
           row * layout.row_stride + column * layout.column_stride;
  }
};

enum class Addend { none, separate, in_place };

/// A call with random layouts and a random epilogue.
struct Case {
  Extents size;
  Operand a, b, c, d, bias;
  Addend addend;
  bool has_bias;
  bool relu;
  double alpha;
  double beta;

  Case(Random& random, const Extents& extents, bool a_transposed, bool b_transposed)
      : size(extents),
        a(random, size, size.m, size.k, a_transposed, true),
        b(random, size, size.k, size.n, b_transposed, true),
        c(random, size, size.m, size.n, false, true),
        d(random, size, size.m, size.n, false, false),
        bias(random, {1, 1, 1}, 1, size.n, false, false),
        addend(static_cast<Addend>(between(random, 0, 2))),
        has_bias(coin(random)),
        relu(coin(random)),
        alpha(coin(random) ? 1 : -0.5),
        beta(coin(random) ? 1 : -2) {
    if (addend == Addend::in_place) c = d;
    if (addend != Addend::in_place) std::fill(d.elements.begin(), d.elements.end(), not_a_number);
  }

  Index rows() const { return size.outer * size.inner * size.m; }
  Index d_offset(Index row, Index column) const { return d.offset(size, row / size.m, row % size.m, column); }

  Values expected() const {
    Values result = d.elements;
    for (Index row = 0; row < rows(); ++row) {
      for (Index j = 0; j < size.n; ++j) {
        const double* x = &a.elements[a.offset(size, row / size.m, row % size.m, 0)];
        const double* y = &b.elements[b.offset(size, row / size.m, 0, j)];
        double sum = 0;
        for (Index p = 0; p < size.k; ++p) sum += x[p * a.layout.column_stride] * y[p * b.layout.row_stride];
        sum *= alpha;
        if (addend != Addend::none) sum += beta * c.elements[c.offset(size, row / size.m, row % size.m, j)];
        if (has_bias) sum += bias.elements[j];
        result[d_offset(row, j)] = relu && sum < 0 ? 0 : sum;
      }
    }
    return result;
  }

  std::string name() const {
    return text({size.outer, " x ", size.inner, " of ", size.m, " x ", size.k, " x ", size.n, ", a strides ",
                 a.layout.row_stride, " ", a.layout.column_stride, ", b strides ", b.layout.row_stride, " ",
                 b.layout.column_stride});
  }
};

template <class T>
std::vector<T> converted(const Values& source) {
  return {source.begin(), source.end()};
}

/// What the hook saw: how often each element was reported, and its value at that moment.
template <class T>
struct Witness {
  const Case* problem;
  const T* d;
  int* visits;
  T* seen;

  static void record(const void* context, Index first_row, Index rows, Index first_column, Index columns) {
    const auto& self = *static_cast<const Witness*>(context);
    const bool crosses = first_row / self.problem->size.m != (first_row + rows - 1) / self.problem->size.m;
    for (Index row = first_row; row < first_row + rows; ++row) {
      const Index start = self.problem->d_offset(row, 0);
      for (Index j = first_column; j < first_column + columns; ++j) {
        self.visits[row * self.problem->size.n + j] += crosses ? 2 : 1;
        self.seen[start + j] = self.d[start + j];
      }
    }
  }
};

template <class T>
using Gemm = void (*)(const GemmCall&, host::BlockHook);

template <class T>
Values run(Gemm<T> gemm, const Case& problem) {
  std::vector<T> a = converted<T>(problem.a.elements);
  std::vector<T> b = converted<T>(problem.b.elements);
  std::vector<T> c = converted<T>(problem.c.elements);
  std::vector<T> d = converted<T>(problem.d.elements);
  const std::vector<T> bias = converted<T>(problem.bias.elements);

  GemmCall call;
  call.m = problem.size.m;
  call.k = problem.size.k;
  call.n = problem.size.n;
  call.batch_rank = problem.rows() > call.m ? 2 : 0;
  call.batch_shape[0] = problem.size.outer;
  call.batch_shape[1] = problem.size.inner;
  (call.a = problem.a.layout).data = a.data();
  (call.b = problem.b.layout).data = b.data();
  (call.d = problem.d.layout).data = d.data();
  if (problem.addend != Addend::none) {
    (call.c = problem.c.layout).data = problem.addend == Addend::in_place ? d.data() : c.data();
    call.beta = problem.beta;
  }
  call.alpha = problem.alpha;
  call.bias = problem.has_bias ? bias.data() : nullptr;
  call.activation = problem.relu ? Activation::relu : Activation::none;

  std::vector<int> visits(problem.rows() * call.n);
  std::vector<T> seen = d;
  const Witness<T> witness{&problem, d.data(), visits.data(), seen.data()};
  gemm(call, {&Witness<T>::record, &witness});
  CHECK_EQ(std::count(visits.begin(), visits.end(), 1), std::ssize(visits));
  CHECK_EQ(std::memcmp(seen.data(), d.data(), d.size() * sizeof(T)), 0);
  return {d.begin(), d.end()};
}

/// The sums are exact, so the result must be the reference rounded once.
template <class T>
void check_case(const Case& problem, Gemm<T> gemm = host::gemm<T>) {
  INFO(problem.name());
  const std::vector<T> rounded = converted<T>(problem.expected());
  for (const Isa isa : {Isa::baseline, Isa::avx2, Isa::avx512}) {
    if (host::force_isa(isa) != isa || (isa != Isa::baseline && !host::has_clones)) continue;
    CAPTURE(static_cast<int>(isa));
    for (const DotIsa dots : {DotIsa::none, DotIsa::bf16, DotIsa::amx}) {
      const bool is_used = dots == DotIsa::none || (std::same_as<T, bfloat16> && isa == Isa::avx512);
      if (!is_used || (std::same_as<T, bfloat16> && host::force_dot_isa(dots) != dots)) continue;
      CAPTURE(static_cast<int>(dots));
      CHECK_EQ(difference(run<T>(gemm, problem), {rounded.begin(), rounded.end()}, 0), "");
    }
  }
}

template <class T>
void check_random_cases(int count, Gemm<T> gemm = host::gemm<T>) {
  Random random(1);
  const auto extent = [&] { return between(random, 1, std::array<Index, 4>{2, 12, 40, 110}[between(random, 0, 3)]); };
  for (int i = 0; i < count; ++i) {
    set_num_threads(1 + i % 2);
    Extents size{extent(), extent(), extent()};
    if (i % 5 == 0) size = {size.m, size.k, size.n, between(random, 1, 2), between(random, 1, 3)};
    const bool a_transposed = coin(random);
    check_case<T>(Case(random, size, a_transposed, coin(random)), gemm);
  }
}

/// Each goes beyond one block, pass, group or task in some direction.
constexpr Extents large_sizes[] = {{70, 530, 150}, {20, 1100, 210}, {203, 600, 10},    {3, 300, 700}, {430, 9, 131},
                                   {1, 2100, 300}, {1, 30, 4200},   {4200, 21, 1},     {1, 4500, 1},  {4, 2300, 270},
                                   {2, 70, 9},     {600, 520, 9},   {33, 40, 35, 5, 7}};

template <class T>
void check_large_cases(Gemm<T> gemm = host::gemm<T>) {
  Random random(2);
  for (const Extents& size : large_sizes) {
    for (int layout = 0; layout < 4; ++layout) {
      set_num_threads(static_cast<int>(between(random, 1, 3)));
      check_case<T>(Case(random, size, layout / 2 == 1, layout % 2 == 1), gemm);
    }
  }
}

TEST_CASE_TEMPLATE("gemm matches plain loops for any shape, layout and epilogue", T, float, double, float16, bfloat16) {
  check_random_cases<T>(std::same_as<T, float> ? 600 : 150);
}

TEST_CASE_TEMPLATE("gemm matches plain loops across blocks and threads", T, float, bfloat16) { check_large_cases<T>(); }

TEST_CASE("the tiles of AVX-512 are right on any CPU") {
  const Gemm<float> gemm = [](const GemmCall& call, host::BlockHook hook) {
    using namespace host::dense;
    host::dense::Product<float, float>(kernels_for<float, Isa::baseline, avx512_geometry>, call, hook).run();
  };
  check_random_cases<float>(200, gemm);
  check_large_cases<float>(gemm);
}

TEST_CASE("the tiles of AMX are right, on a model of its instructions" *
          doctest::skip(!host::has_clones || host::supported_isa() != Isa::avx512)) {
  const Gemm<bfloat16> gemm = [](const GemmCall& call, host::BlockHook hook) {
    static constexpr auto kernels = host::dense::compile_amx_kernels<bfloat16, AmxModel>();
    host::dense::submit_product(kernels, call, hook);
  };
  check_random_cases<bfloat16>(60, gemm);
  Random random(6);
  for (int layout = 0; layout < 8; ++layout)
    check_case<bfloat16>(Case(random, {35, 1090, 50}, layout / 2 % 2 == 1, layout % 2 == 1), gemm);
}

TEST_CASE_TEMPLATE("small rows and batches of tiny matrices match plain loops", T, float, double) {
  Random random(7);
  for (int i = 0; i < 300; ++i) {
    set_num_threads(1 + i % 2);
    const auto side = [&] { return between(random, 1, 8); };
    const Extents size = i % 3 == 0 ? Extents{side(), side(), side(), between(random, 1, 2), between(random, 2, 140)}
                                    : Extents{between(random, 1, 3), between(random, 1, 70), between(random, 1, 90)};
    const bool a_transposed = i % 3 == 0 && coin(random);
    Case problem(random, size, a_transposed, coin(random));
    problem.b.elements.back() = i % 4 == 0 ? inf : 1;
    check_case<T>(problem);
  }
}

template <class T>
void check_same_bits(Case problem, int threads) {
  for (double& element : problem.a.elements) element *= 0.7310585;  // so that every sum rounds
  problem.alpha = 0.3;
  problem.beta = 1.7;
  INFO(problem.name());
  for (const Isa isa : {Isa::avx2, Isa::avx512}) {
    host::force_isa(isa);
    CAPTURE(static_cast<int>(isa));
    set_num_threads(1);
    const Values serial = run<T>(host::gemm<T>, problem);
    set_num_threads(threads);
    CHECK_EQ(difference(run<T>(host::gemm<T>, problem), serial, 0), "");
  }
}

TEST_CASE("the bits of a product do not depend on the number of threads") {
  Random random(3);
  for (const Extents& size : large_sizes) {
    for (int layout = 0; layout < 4; ++layout) {
      check_same_bits<float>(Case(random, size, layout / 2 == 1, layout % 2 == 1), 2 + layout);
    }
  }
}

// The number of threads decides which rows fall in the short tiles.
TEST_CASE_TEMPLATE("tall and short tiles round a scale and a bias alike", T, float, double) {
  Random random(5);
  for (Index rows = 58; rows <= 76; rows += 2) {
    for (const Index columns : {40, 80}) {
      Case problem(random, {rows, 128, columns}, false, false);
      problem.has_bias = true;
      for (const int threads : {2, 3}) check_same_bits<T>(problem, threads);
    }
  }
}

TEST_CASE("NaN and infinity reach only their own row and column, and relu keeps NaN") {
  Random random(4);
  for (const Extents& size : {Extents{13, 9, 35}, Extents{1, 21, 19}, Extents{40, 70, 10}}) {
    for (int layout = 0; layout < 4; ++layout) {
      Case problem(random, size, layout / 2 == 1, layout % 2 == 1);
      problem.relu = true;
      problem.a.elements.back() = inf;
      problem.b.elements.back() = not_a_number;
      check_case<float>(problem);
    }
  }
}

}  // namespace
}  // namespace sinter::test
