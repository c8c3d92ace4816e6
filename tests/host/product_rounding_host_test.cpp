// The factors and the addend that a product's store takes in are the user's operations, and round by themselves.

#include <array>

#include "sinter/sinter.hpp"
#include "support/test.hpp"

namespace sinter::test {
namespace {

TEST_CASE("a scaled product less itself is 0, in one pass or several") {
  constexpr std::array<Index, 3> sizes[] = {{37, 1, 53}, {1, 700, 53}, {37, 700, 1}, {8, 100, 300}, {40, 1100, 53}};
  for (const std::array<Index, 3>& size : sizes) {
    INFO(size[0], " x ", size[1], " x ", size[2]);
    const Tensor a = randn<float>({size[0], size[1]});
    const Tensor b = randn<float>({size[1], size[2]});
    const Tensor stored = matmul(a, b);
    CHECK_FALSE(any(eval(0.3F * matmul(a, b) - 0.3F * matmul(a, b))).item());
    CHECK_FALSE(any(eval(matmul(a, b) * 0.3F - stored * 0.3F)).item());
    CHECK_FALSE(any(eval(matmul(a, b) - stored)).item());
  }
}

}  // namespace
}  // namespace sinter::test
