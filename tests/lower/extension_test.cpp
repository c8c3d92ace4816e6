// Operations that the library does not know bring their own lowering, kernel and gradient, as in docs/extending.md.

#include "autograd/finite_differences.hpp"

namespace sinter::detail {
namespace {

/// A row operation: each element's share of its row's sum.
struct Share {
  static constexpr Kind kind = Kind::row;
  static constexpr const char* name = "share";
  static constexpr unsigned reads[] = {the_result | 0b1};

  template <class T>
  static auto over_row(row::Row<0, T> x) {
    const auto total = row::reduce<Sum<T>>(x);
    return row::program(total, x / total);
  }

  template <int I>
  static auto pullback(const auto& gradient, const auto& y, const auto& x) {
    return (gradient - sinter::sum<-1>(gradient * y, keepdims)) / sinter::sum<-1>(x, keepdims);
  }
};

/// An operation that runs as its decomposition: the product of a matrix and its transpose.
struct Gram {
  static constexpr Kind kind = Kind::staged;
  static constexpr const char* name = "gram";
  static constexpr unsigned reads[] = {0b1};

  static auto decompose(const auto& x) { return sinter::matmul(x, sinter::transpose<-2, -1>(x)); }

  template <int I>
  static auto pullback(const auto& gradient, const auto& /*y*/, const auto& x) {
    return sinter::matmul(gradient + sinter::transpose<-2, -1>(gradient), x);
  }
};

/// The same, but Host has a kernel for it, which counts its runs.
struct GramWithKernel : Gram {
  int* runs;
};

/// An operation with a lowering of its own: the last axis in reverse order.
struct Reverse {
  static constexpr Kind kind = Kind::staged;
  static constexpr const char* name = "reverse";
  static constexpr unsigned reads[] = {0};

  template <int I, class G>
  static auto pullback(const G& gradient, const auto& /*y*/, const auto& /*x*/) {
    return make_node<ValueOf<G>>(name, Reverse{}, gradient.shape(), gradient);
  }
};

}  // namespace

template <>
struct Lowering<Reverse> {
  template <class E>
  static constexpr int stage_count() {
    return StageCount<ChildOf<0, E>>::value;
  }

  template <class Device, class E>
  static void run(Evaluation<Device>& evaluation, OperandList targets, const E& root) {
    flip(targets[0], last_axis, targets[0].shape[last_axis]);
    detail::run(evaluation, targets, at<0>(root.children));
  }
};

template <>
struct DeviceKernel<GramWithKernel, Host> {
  template <class E>
  static void run(Evaluation<Host>& evaluation, OperandList targets, const E& root) {
    ++*root.op.runs;
    detail::run(evaluation, targets, decomposition_of(root));
  }
};

}  // namespace sinter::detail

namespace sinter::test {
namespace {

template <detail::TensorLike X>
auto share(X&& x) {
  return detail::make_node<detail::ValueOf<X>>("share", detail::Share{}, x.shape(), std::forward<X>(x));
}

auto reverse(const auto& x) { return detail::make_node<double>("reverse", detail::Reverse{}, x.shape(), x); }

template <class Op = detail::Gram>
auto gram(const auto& x, Op op = {}) {
  return detail::make_node<double>("gram", op, Shape<2>{{x.shape()[0], x.shape()[0]}}, x);
}

TEST_CASE("a new row operation fuses with the maps around it, and has its own gradient") {
  const Tensor x = from_vector<double>({1, 3, 2, 2}, {2, 2}, device);
  static_assert(stage_count<decltype(share(x * x) + x)> == 1);
  check_close(share(x * x) + x, {1.1, 3.9, 2.5, 2.5});
  const Variable w = weights({2, 3}, 0.5, 1.5);
  check_gradients(inputs(w), [&] { return share(w); });
}

TEST_CASE("an operation without a lowering runs as its decomposition, and takes its stages") {
  const Tensor x = from_vector<double>({1, 2, 3, 4}, {2, 2}, device);
  static_assert(stage_count<decltype(gram(x))> == 1);
  static_assert(stage_count<decltype(gram(x) + 1)> == 2);
  check_equal(gram(x) + 1, {6, 12, 12, 26});
  x.assign(gram(x));
  check_equal(x, {5, 11, 11, 25});
  const Variable w = weights({2, 3});
  check_gradients(inputs(w), [&] { return gram(w); });
}

TEST_CASE("an operation brings its own lowering and stage count") {
  const Tensor x = from_vector<double>({1, 2, 3, 4, 5, 6}, {2, 3}, device);
  static_assert(stage_count<decltype(reverse(x * x))> == 1);
  x.assign(reverse(x * x));
  check_equal(x, {9, 4, 1, 36, 25, 16});
  const Variable w = weights({2, 3});
  check_gradients(inputs(w), [&] { return reverse(w); });
}

TEST_CASE("a kernel replaces the decomposition on its own device only") {
  int runs = 0;
  check_equal(gram(from_vector<double>({1, 2, 3, 4}, {2, 2}, device), detail::GramWithKernel{{}, &runs}),
              {5, 11, 11, 25});
  CHECK_EQ(runs, on_cuda ? 0 : 1);
}

}  // namespace
}  // namespace sinter::test
