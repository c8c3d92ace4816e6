// The rules of capture that both devices share.

#include <cstdint>
#include <functional>
#include <sinter/sinter.hpp>
#include <stdexcept>
#include <thread>
#include <utility>

#include "support/test.hpp"

namespace sinter::test::capturing {
namespace {

using Vector = Tensor<float, 1, Device>;

Vector pair(float first, float second) { return from_vector<float>({first, second}, {2}, device); }

TEST_CASE("a body runs once and computes nothing, and each replay reads its tensors again") {
  const Vector x = pair(1, 2);
  const Vector total = pair(0, 0);
  float factor = 10;
  int calls = 0;
  const std::function<void()> step = capture(device, [&] {
    ++calls;
    total += factor * x + pair(factor, 0);
    total.set({1}, 5);
  });
  check_equal(total, {0, 0});
  factor = 0;
  step();
  check_equal(total, {20, 5});
  x.assign(3);
  std::thread(step).join();
  check_equal(total, {60, 5});
  CHECK_EQ(calls, 1);
}

TEST_CASE("a graph keeps the tensors that it uses, and what it makes outlives it") {
  Vector result;
  {
    Vector x = pair(1, 2);
    const auto step = capture(device, [&] {
      Vector chain = x + 1;
      for (int i = 0; i < 20; ++i) chain = eval(chain + 1);
      result = chain;
    });
    x = Vector();
    const Vector other = pair(7, 7);
    step();
    check_equal(other, {7, 7});
  }
  const Vector other = pair(7, 7);
  check_equal(result, {22, 23});
}

TEST_CASE("a replay counts as a write, but only of what it writes") {
  const Vector x = pair(1, 2);
  const Vector y = pair(0, 0);
  Vector made;
  const auto step = capture(device, [&] {
    y += x;
    made = eval(y + 1);
  });
  const auto of_x = x + 1;
  const auto of_y = y + 1;
  const auto of_made = made + 1;
  step();
  check_equal(of_x, {2, 3});
  check_throws<StaleError>([&] { eval(of_y); }, {});
  check_throws<StaleError>([&] { eval(of_made); }, {});
}

TEST_CASE("dropout draws a new mask at each replay, and follows the seed") {
  const Vector x = ones<float>({4096}, device);
  Vector y;
  const auto step = capture(device, [&] { y = eval(dropout(x, 0.5)); });
  const auto replay = [&] { return step(), values(y); };
  manual_seed(1);
  const Values first = replay();
  CHECK(replay() != first);
  manual_seed(1);
  CHECK(replay() == first);
  manual_seed(2);
  CHECK(replay() != first);
  double total = 0;
  for (const double value : first) total += value == 0 || value == 2 ? value : not_a_number;
  CHECK(is_close(total / 4096, 1, 0.05));
}

TEST_CASE("replays draw what the plain loop would, whoever draws between them") {
  const Vector total = zeros<float>({10}, device);
  const auto body = [&] {
    total += rand<float>({10}, device);
    total += randn<float>({10}, device);
  };
  const auto run = [&](const auto& step) {
    manual_seed(3);
    total.assign(0);
    step(), step();
    total += rand<float>({10}, device);
    step(), step();
    return values(total);
  };
  CHECK(run(capture(device, body)) == run(body));
}

TEST_CASE("a refused body has run nothing, and holds no memory") {
  Vector x = pair(1, 2);
  Vector other = pair(0, 0);
  const auto increment = capture(device, [&] { x += 1; });
  const std::size_t in_use = memory_stats(device).in_use;
  const auto recording = [&](const std::function<void()>& mistake) {
    return [&x, mistake] { static_cast<void>(capture(device, [&] { x += eval(x + 1), mistake(); })); };
  };
  check_throws<std::logic_error>(recording([] { throw std::logic_error("the user's"); }), {"the user's"});
  check_throws<ValueError>(recording([&] { x.to_vector(); }), {"capture: the body waits", "after the replay"});
  check_throws<ValueError>(recording([] { synchronize(device); }), {"capture: the body waits"});
  check_throws<ValueError>(recording([&] { x = x + 1; }), {"rebinds", "x += 1"});
  check_throws<ValueError>(recording([&] { std::swap(x, other); }), {"rebinds"});
  check_throws<ValueError>(recording(increment), {"replays another graph"});
  check_throws<ValueError>(recording([] { static_cast<void>(capture(device, [] {})); }), {"another capture"});
  check_throws<ValueError>(recording([] { static_cast<void>(capture(Host{}, [] {})); }), {"another capture"});
  CHECK_EQ(memory_stats(device).in_use, in_use);
  increment();
  capture(device, [] {})();
  check_equal(x, {2, 3});
}

TEST_CASE("a bad index is found in the replay that meets it") {
  const Vector x = pair(5, 6);
  const Tensor indices = from_vector<std::int64_t>({1, 2}, {2}, device);
  Vector picked;
  const auto step = capture(device, [&] { picked = eval(take<0>(x, indices)); });
  check_throws<IndexError>([&] { step(), picked.to_vector(); }, {"index 2", "size 2"});
  indices.assign(from_vector<std::int64_t>({1, 0}, {2}, device));
  step();
  check_equal(picked, {6, 5});
}

TEST_CASE("explain records nothing") {
  const Vector x = pair(1, 2);
  const auto doubled = x * 2;
  capture(device, [&] { CHECK_FALSE(explain(x, softmax(x) + sum(cumsum<0>(x))).empty()); })();
  check_equal(doubled, {2, 4});
}

#ifdef __CUDACC__
TEST_CASE("a capture on Host refuses work on a GPU") {
  const Vector x = pair(1, 2);
  check_throws<ValueError>([&] { static_cast<void>(capture(Host{}, [&] { x += 1; })); },
                           {"Cuda{0}", "only work on Host"});
  check_equal(x, {1, 2});
}
#endif

}  // namespace
}  // namespace sinter::test::capturing
