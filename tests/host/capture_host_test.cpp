// What a replay on Host promises beyond the rules that tests/lower/capture_test.cpp checks on both devices.

#include <dlfcn.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <functional>
#include <sinter/nn.hpp>
#include <thread>
#include <vector>

#include "support/allocations.hpp"
#include "support/test.hpp"

namespace {
thread_local long locks = 0;
}

extern "C" int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  static const auto original = reinterpret_cast<int (*)(pthread_mutex_t*)>(dlsym(RTLD_NEXT, "pthread_mutex_lock"));
  ++locks;
  return original(mutex);
}

namespace sinter::test {
namespace {

using Matrix = Tensor<float, 2>;
using Step = std::function<void()>;

/// The allocations and locks of a step, on a thread that has done nothing else.
long costs_of(const Step& step) {
  long costs = 0;
  std::thread([&] {
    allocations = locks = 0;
    step();
    costs = allocations + locks;
  }).join();
  return costs;
}

/// Runs a step in a child process, which the kernel ends at its first system call. False if it did.
bool makes_no_system_call(const Step& step) {
  const pid_t child = fork();
  if (child == 0) {
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) != 0) _exit(1);
    step();
    syscall(SYS_exit, 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

/// The first replay and the second give the bits of two plain runs, and are safe in a real-time loop.
void check_replays(const std::function<std::function<Matrix()>()>& make_work) {
  manual_seed(7);
  const auto plain = make_work();
  const Values first = values(plain());
  const Values second = values(plain());
  manual_seed(7);
  const auto work = make_work();
  Matrix result;
  const Step replay = capture(Host{}, [&] { result = work(); });
  // A sandbox may not let a process restrict itself.
  static const bool can_watch = makes_no_system_call([] {});
  if (can_watch) CHECK(makes_no_system_call(replay));
  CHECK_EQ(costs_of(replay), 0);
  check_equal(result, first);
  CHECK_EQ(costs_of(replay), 0);
  check_equal(result, second);
}

/// For each size, `expression(x)` of a matrix.
template <class Expression>
void check_sizes(const char* name, const std::vector<Sizes>& all, Expression expression) {
  for (const Sizes& size : all) {
    INFO(std::string(name), " of ", size[0], " x ", size[1]);
    check_replays([&] {
      return
          [x = randn<float>({size[0], size[1]}), &expression] { return Matrix(reshape(eval(expression(x)), {1, -1})); };
    });
  }
}

TEST_CASE("the tests see allocations, locks and system calls") {
  CHECK_GE(costs_of([] { ones<float>({1234}); }), 2);
  CHECK_FALSE(makes_no_system_call([] { getppid(); }));
}

TEST_CASE("a replay of any stage allocates nothing, takes no lock and makes no system call") {
  set_num_threads(1);
  const std::vector<Sizes> sizes = {{1, 6}, {3, 64}, {2000, 6}, {130, 150}, {2, 600'000}};
  const std::vector<Sizes> matrices = {{1, 6}, {3, 64}, {130, 150}, {700, 600}};
  check_sizes("map", sizes, [](const Matrix& x) { return dropout(x, 0.3) * select<0>(x, 0) + flip<1>(x); });
  check_sizes("transpose", matrices, [](const Matrix& x) { return x.t() * 2; });
  check_sizes("sums", sizes, [](const Matrix& x) { return concat<0>(sum<0>(x), sqrt(sum<1>(abs(x)))); });
  check_sizes("rows", sizes, [](const Matrix& x) { return softmax(x); });
  check_sizes("scan", sizes, [](const Matrix& x) { return cumsum<1>(x); });
  check_sizes("sort and gather", sizes, [](const Matrix& x) { return take_along<1>(x, argsort<1>(x)); });
  check_sizes("product", matrices, [](const Matrix& x) { return tanh(linear(x, x) - select<1>(x, 0)); });
  check_sizes("tiny products", {{100, 9}}, [](const Matrix& x) {
    const Tensor batch = reshape(x, {-1, 3, 3});
    return matmul(batch, batch);
  });
  check_sizes("quantised", matrices, [](const Matrix& x) { return linear(x, quantize(x)); });
}

TEST_CASE("nor does a training step with convolutions, attention and a recurrent layer") {
  set_num_threads(1);
  for (const Index side : {6, 48}) {
    check_replays([side] {
      struct Model {
        nn::Conv2d<> convolution{3, 16, 3, Host{}, {.padding = 1}};
        nn::GRU<> recurrent{16, 16};
        nn::Embedding<> places{2000, 16, Host{}};
        optim::Adam optimizer{convolution};
      };
      return [model = Model{}, pictures = randn<float>({2, 3, side, side})] {
        const Variable maps = max_pool2d(relu(model.convolution(track(pictures))), 2);
        const Variable cells = transpose<1, 2>(reshape(maps, {2, 16, -1}));
        const Variable placed = cells + model.places(track(arange<Index>(cells.shape()[1])));
        const Variable mixed = attention(placed, placed, placed, causal, dropped(0.1));
        const Variable loss = mean(square(std::get<0>(model.recurrent(mixed))));
        model.optimizer.zero_grad();
        loss.backward();
        model.optimizer.clip_grad_norm(0.01);
        model.optimizer.step();
        return Matrix(reshape(loss.value(), {1, 1}));
      };
    });
  }
}

TEST_CASE("a graph that was recorded with one thread stays on one, and any other shares its work") {
  const Matrix x = randn<float>({300, 1000});
  const Matrix y = zeros<float>({300, 300});
  const auto body = [&] { y.assign(softmax(linear(x, x) / 1000)); };
  set_num_threads(1);
  const Step alone = capture(Host{}, body);
  set_num_threads(2);
  const Step shared = capture(Host{}, body);
  CHECK_EQ(costs_of(alone), 0);
  const Values expected = values(y);
  y.assign(0);
  shared();
  check_equal(y, expected);
}

TEST_CASE("a body's own loops over elements are refused, as they would run only once") {
  const Matrix x = ones<float>({2, 2});
  const auto refused = [](const Step& body) {
    check_throws<ValueError>([&] { static_cast<void>(capture(Host{}, body)); }, {"data()", "between replays"});
  };
  refused([&] { x.data()[0] = 5; });
  refused([&] { x(0, 1) = 5; });
  check_equal(x, {1, 1, 1, 1});
  x(0, 0) = 2;
  CHECK_EQ(*x.data(), 2);
}

TEST_CASE("a graph reuses its temporaries, and gives all its memory back") {
  const Matrix x = ones<float>({512, 512});
  const std::size_t before = memory_stats().in_use;
  {
    const Step step = capture(Host{}, [&] {
      Matrix chain = x + 1;
      for (int i = 0; i < 20; ++i) chain = eval(chain + 1);
      x.assign(chain);
    });
    CHECK_LT(memory_stats().in_use - before, 3 * sizeof(float) * 512 * 512);
    step();
  }
  CHECK_EQ(memory_stats().in_use, before);
  CHECK_EQ(max(x).item(), 22);
}

TEST_CASE("a captured backward pass adds to one gradient in place") {
  const Variable w = parameter(ones<float>({50, 4096}));
  std::size_t peak = 0;
  const Step step = capture(Host{}, [&] {
    const Variable y = tanh(w);
    Variable total = sum(select<0>(y, 0));
    for (Index row = 1; row < 50; ++row) total = total + sum(select<0>(y, row));
    const std::size_t before = memory_stats().in_use;
    total.backward();
    peak = memory_stats().in_use - before;
  });
  // That of y, and that of w.
  CHECK_LT(peak, 3 * sizeof(float) * 50 * 4096);
  step();
  check_close(sum<0>(w.grad()), Values(4096, 50 / std::pow(std::cosh(1.0), 2)));
}

TEST_CASE("a replay sees weights that were written through a pointer") {
  const Matrix x = ones<float>({1, 16});
  const Matrix w = ones<float>({2, 16});
  Matrix y;
  const Step step = capture(Host{}, [&] { y = linear(x, w); });
  step();
  w(1, 3) = 5;
  step();
  check_equal(y, {16, 20});
}

}  // namespace
}  // namespace sinter::test
