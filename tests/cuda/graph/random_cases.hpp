#pragma once

// Random numbers in a replay.

#include "cuda/graph/network.hpp"

namespace sinter::test {
namespace {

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

}  // namespace
}  // namespace sinter::test
