#pragma once

// Several threads on one GPU, and which of them hears of a bad index.

#include <cstdint>
#include <thread>

#include "cuda/streams/vectors.hpp"
#include "support/threaded_work.hpp"

namespace sinter::test {
namespace {

TEST_CASE("a bad index is thrown once, at the next wait of the thread or the stream that launched it") {
  const Vector x = filled(1);
  const Tensor bad = from_vector<std::int64_t>({0, length + 3}, {2}, device);
  synchronize(device);
  const Stream stream(device);
  Vector picked;
  const auto gather = [&] {
    const StreamScope scope(stream);
    picked = eval(take<0>(x, bad));
  };
  const auto check_thrown = [](auto wait) { check_throws<IndexError>(wait, {"index 4099", "size 4096"}); };
  std::thread(gather).join();
  SUBCASE("the stream") {
    check_equal(filled(2), all(2));
    check_thrown([&] { stream.synchronize(); });
  }
  SUBCASE("a stream that reads the result") {
    check_thrown([&] { picked.to_vector(); });
  }
  SUBCASE("the device") {
    check_thrown([] { synchronize(device); });
  }
  synchronize(device);
  check_equal(x, all(1));
}

TEST_CASE("bad indices compete in the GPU's memory, and each round of them is reported") {
  const Vector x = filled(1);
  for (const Index bad : {length, length + 1}) {
    const Tensor indices = from_vector(std::vector<std::int64_t>(1000, bad), {1000}, device);
    check_throws<IndexError>([&] { eval(take<0>(x, indices)).to_vector(); }, {detail::text({"index ", bad})});
  }
  detail::cuda::Launch launch(device, {"gather"});
  CHECK_EQ(detail::cuda::attributes_of(launch.index_fault()).type, cudaMemoryTypeDevice);
}

TEST_CASE("eight threads") {
  const SharedWeights<Cuda> weights(device, 16);
  SUBCASE("on their own streams") {
    check_on_eight_threads(weights, [](auto work) {
      const Stream stream(device);
      const StreamScope scope(stream);
      work();
    });
  }
  SUBCASE("on the default stream") {
    check_on_eight_threads(weights, [](auto work) { work(); });
  }
  SUBCASE("while they capture") {
    check_on_eight_threads(weights, [](auto work) {
      const Vector count = filled(0);
      const auto step = capture(device, [&] {
        std::this_thread::yield();
        count += 1;
      });
      work();
      step();
      synchronize(device);
      check_equal(count, all(1));
    });
  }
}

}  // namespace
}  // namespace sinter::test
