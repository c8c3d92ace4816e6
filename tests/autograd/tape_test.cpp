// What the tape keeps, frees and refuses.

#include <functional>
#include <sstream>

#include "sinter/nn.hpp"
#include "support/test.hpp"

#ifdef __CUDACC__
#include <cuda_profiler_api.h>

#include "cuda/staging.hpp"
#endif

namespace sinter::test {
namespace {

using Matrix = Tensor<float, 2, Device>;
using Tracked = Variable<float, 2, Device>;
using Loss = Variable<float, 0, Device>;

Matrix matrix(const std::vector<float>& list, Index rows) {
  return from_vector<float>(list, {rows, static_cast<Index>(list.size()) / rows}, device);
}
Loss total(const Tracked& x) { return sum(x); }
Tracked product(const Tracked& a, const Tracked& b) { return matmul(a, b); }
Tracked times(const Tracked& a, const Tracked& b) { return a * b; }

std::size_t memory_in_use() {
  synchronize(device);
  return memory_stats(device).in_use;
}

TEST_CASE("an expression that holds a Variable becomes one") {
  const Tracked w = parameter(matrix({1, 2}, 1));
  const Matrix x = matrix({3, 4}, 1);
  static_assert(std::same_as<decltype(eval(w * x)), Tracked>);
  static_assert(std::same_as<decltype(detach(w)), Matrix>);
  static_assert(std::same_as<decltype(eval(detach(w * x))), Matrix>);
  static_assert(std::same_as<decltype(track_like(w, x)), Tracked>);
  static_assert(std::same_as<decltype(track_like(x, x)), Matrix>);
  static_assert(std::same_as<decltype(eval(argmax<1>(w))), Variable<Index, 1, Device>>);
  const Variable mask = w > 1;
  check_equal(mask, {0, 1});
  std::ostringstream out;
  out << w;
  CHECK_EQ(out.str(), "[[1. 2.]]");

  const auto [first, second] = eval(w * x, w * detach(w));
  Loss(total(first) + total(second)).backward();
  check_equal(w.grad(), {3 + 1, 4 + 2});
}

TEST_CASE("gradients add up in one buffer, which starts afresh once cleared") {
  const Tracked w = parameter(matrix({3, 4}, 2));
  const Tracked x = track(matrix({1, 2}, 1));
  check_equal(w.grad(), {0, 0});
  CHECK_FALSE(detail::trainable_of(w)->has_gradient());
  const Matrix gradient = w.grad();
  total(product(x, w)).backward();
  total(product(x, w)).backward();
  check_equal(gradient, {2, 4});
  detail::trainable_of(w)->clear_gradient();
  total(product(x, w)).backward();
  check_equal(gradient, {1, 2});
  CHECK_EQ(w.grad().data(), gradient.data());
}

TEST_CASE("a view of a Variable is not copied") {
  const Tracked w = parameter(matrix({1, 2, 3, 4}, 2));
  const Tracked column = slice<0>(w.t(), 1, 2);
  CHECK_EQ(column.data(), w.data() + 1);
  total(column).backward();
  check_equal(w.grad(), {0, 1, 0, 1});
}

TEST_CASE("a saved value that was written is an error, and no gradient changes") {
  for (const bool through_a_view : {false, true}) {
    const Matrix x = matrix({1, 2}, 1);
    const Tracked w = parameter(matrix({3, 4}, 2));
    const Tracked other = parameter(matrix({5}, 1));
    const Loss loss = total(product(track(x), w)) + total(other);
    (through_a_view ? slice<1>(x, 0, 1) : x) += 10;
    check_throws<StaleError>([&] { loss.backward(); }, {"backward", "[1, 2]", "matmul"});
    CHECK_FALSE(detail::trainable_of(w)->has_gradient());
    CHECK_FALSE(detail::trainable_of(other)->has_gradient());
    total(other).backward();
    check_equal(other.grad(), {1});
  }
  const Tracked w = parameter(matrix({3, 4}, 1));
  const Loss squares = total(times(w, w));
  w.value() += 1;
  check_throws<StaleError>([&] { squares.backward(); }, {"elementwise"});

  const auto pending = w.t();
  w.value() += 1;
  check_throws<StaleError>([&] { eval(pending); }, {"was written after"});
}

TEST_CASE("only what the backward pass reads is saved") {
  const Tracked w = parameter(matrix({3, 4}, 2));
  const Matrix offset = matrix({7}, 1);
  const Loss loss = total(product(track(matrix({1, 2}, 1)), w) + offset);
  w.value() += 1;
  offset += 1;
  loss.backward();
  check_equal(w.grad(), {1, 2});

  // Of a layer and its ReLU, only the result.
  const Tracked x = track(ones<float>({256, 1}, device));
  const Tracked wide = parameter(ones<float>({256, 1}, device));
  const Variable bias = parameter(ones<float>({256}, device));
  const std::size_t before = memory_in_use();
  const Tracked h = relu(linear(x, wide, bias));
  CHECK_EQ(memory_in_use() - before, sizeof(float) * 256 * 256);
}

TEST_CASE("backward refuses what it cannot do") {
  const Tracked w = parameter(matrix({1, 2}, 1));
  const Tracked shared = times(w, w);
  const Loss loss = total(shared);
  check_throws<ShapeError>([&] { shared.backward(); }, {"one element", "[1, 2]", "sum"});
  check_throws<ValueError>([&] { total(track(w.value())).backward(); }, {"no parameter", "track(x)"});
  check_throws<ValueError>([&] { shared.grad(); }, {"grad", "parameter(tensor)"});
  loss.backward();
  check_throws<ValueError>([&] { loss.backward(); }, {"freed by an earlier backward"});
  check_throws<ValueError>([&] { total(shared).backward(); }, {"freed by an earlier backward"});
  check_equal(w.grad(), {2, 4});
}

TEST_CASE("an attention row that sees no key gives zeros, and no gradient") {
  const Tracked q = parameter(matrix({0, 0}, 2));
  const Tracked v = parameter(matrix({2, 4}, 2));
  const Tracked out = attention(q, q, v, from_vector<bool>({1, 1, 0, 0}, {2, 2}, device));
  check_equal(out, {3, 0});
  total(out).backward();
  check_equal(v.grad(), {0.5, 0.5});
  check_equal(q.grad(), {0, 0});
}

TEST_CASE("empty tensors pass zeros") {
  const Tracked w = parameter(matrix({3, 4}, 2));
  const Tracked scale = parameter(matrix({2}, 1));
  total(times(product(track(zeros<float>({0, 2}, device)), w), scale)).backward();
  check_equal(w.grad(), {0, 0});
  check_equal(scale.grad(), {0});
}

TEST_CASE("a gradient passes casts, 16-bit elements and a change of device") {
  const Variable w = parameter(from_vector<float>({1, -2, 3}, {1, 3}));
  const Variable half = cast<float16>(w.to(device)).to(device);
  const Variable squares = matmul(half, half.t());
  squares.backward();
  check_equal(w.grad(), {2, -4, 6});
}

TEST_CASE("a long tape neither overflows the stack nor leaks") {
  const Tracked w = parameter(matrix({1}, 1));
  const Tracked one = track(matrix({1}, 1));
  check_equal(w.grad(), {0});
  const std::size_t before = memory_in_use();
  // On a GPU each product is two launches, so most entries there are views.
  constexpr int product_every = on_cuda ? 1000 : 2;
  for (const bool runs_backward : {false, true}) {
    Tracked x = w;
    for (int i = 0; i < 100'000; ++i) x = i % product_every == 0 ? times(x, one) : eval(x.t());
    if (runs_backward) times(x, one).backward();
  }
  check_equal(w.grad(), {1});
  CHECK_EQ(memory_in_use(), before);
}

/// A small encoder and its optimizer.
struct Training {
  nn::Sequential<nn::Linear<float, Device>, nn::BatchNorm1d<float, Device>, nn::ReLU, nn::Dropout,
                 nn::Linear<float, Device>, nn::Sigmoid>
      model{nn::Linear(16, 8, device), nn::BatchNorm1d(8, device), nn::ReLU{},
            nn::Dropout(0.5),          nn::Linear(8, 4, device),   nn::Sigmoid{}};
  optim::Adam optimizer{model};
  Matrix x = randn<float>({8, 16}, device);
  Matrix y = rand<float>({8, 4}, device);

  Loss step() {
    Loss loss = mse_loss(model(track(x)), y);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    return loss;
  }
};

TEST_CASE("memory stays flat while training") {
  Training training;
  training.step();
  const std::size_t in_use = memory_in_use();
  training.step();
  const MemoryStats warm = memory_stats(device);
  for (int i = 0; i < (on_cuda ? 100 : 10'000); ++i) training.step();
  CHECK_EQ(memory_in_use(), in_use);
  CHECK_EQ(memory_stats(device).cached, warm.cached);
  CHECK_EQ(memory_stats(device).peak_in_use, warm.peak_in_use);
}

TEST_CASE("a captured step trains as the plain loop does, dropout and statistics included") {
  Values results[2];
  for (const bool is_captured : {false, true}) {
    manual_seed(5);
    Training training;
    if (is_captured) {
      const auto step = capture(device, [&] { training.step(); });
      for (int i = 0; i < 3; ++i) step();
    } else {
      for (int i = 0; i < 3; ++i) training.step();
    }
    detail::visit_state(training.model, [&](const std::string& /*name*/, const auto& entry) {
      for (const double value : values(detail::tensor_in(entry))) results[is_captured].push_back(value);
    });
  }
  CHECK_EQ(difference(results[1], results[0], 0), "");
}

TEST_CASE("gradients that a graph writes can be cleared outside it") {
  const Tracked w = parameter(matrix({3, 4}, 2));
  const Tracked x = track(matrix({1, 2}, 1));
  const auto state = detail::trainable_of(w);
  const auto pass = [&] { total(product(x, w)).backward(); };
  const auto overwriting = capture(device, pass);
  state->clear_gradient();
  overwriting();
  CHECK(state->has_gradient());
  check_equal(w.grad(), {1, 2});

  const auto adding = capture(device, pass);
  state->clear_gradient();
  adding();
  adding();
  CHECK(state->has_gradient());
  check_equal(w.grad(), {2, 4});
}

#ifdef __CUDACC__

TEST_CASE("a warm training step" * only_in_child) {
  Training training;
  training.step();
  training.step();
  cudaProfilerStart();
  training.step();
  cudaProfilerStop();
}

TEST_CASE("a warm step of the encoder is at most 12 launches, with no wait and no allocation" * only_on_simulator) {
  const Trace trace("a warm training step");
  CHECK_LE(trace.count("kernel") + trace.count("gemm") + trace.count("copy") + trace.count("fill"), 12);
  CHECK_EQ(trace.count("wait"), 0);
  CHECK_EQ(trace.allocations(), 0);
}

#endif

TEST_CASE("the gradient of a table holds only the last batch, whatever was done to it between") {
  using Table = Variable<float, 2, Device>;
  const auto pass = [](const Table& table, Index row) {
    Variable(sum(take<0>(table, track(from_vector<Index>({row, -1, row}, {3}, device))))).backward();
  };
  const auto check_after = [&](const std::function<void(const Table&)>& between) {
    const Table table = parameter(zeros<float>({40, 2}, device));
    for (const Index row : {3, 5, 0}) {
      detail::trainable_of(table)->clear_gradient();
      pass(table, row);
      if (row != 0) between(table);
    }
    Values expected(80);
    expected[0] = expected[1] = 2;
    expected[78] = expected[79] = 1;
    check_equal(table.grad(), expected);
  };
  check_after([](const Table& /*table*/) {});
  check_after([&](const Table& table) { pass(table, 9); });
  check_after([](const Table& table) { Variable(sum(table)).backward(); });
  check_after([](const Table& table) { table.grad().assign(4); });
#ifndef __CUDACC__
  check_after([elements = static_cast<float*>(nullptr)](const Table& table) mutable {
    if (elements == nullptr) elements = table.grad().data();
    elements[40] = 4;
  });
#endif
}

}  // namespace
}  // namespace sinter::test
