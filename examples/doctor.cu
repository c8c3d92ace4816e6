// sinter-doctor: reports on the driver and each GPU, and tries a kernel and a GEMM on those that can be used.
// The exit status is 0 where there is a GPU and all of them work.

#include <cstddef>
#include <iostream>
#include <sinter/sinter.hpp>

using namespace sinter;

namespace {

constexpr int size = 64;

bool kernel_is_right(Cuda device) {
  const Tensor x = arange<float>(size, device);
  return sum(2 * x + 1).item() == size * size;  // The first n odd numbers add up to n squared.
}

bool gemm_is_right(Cuda device) {
  const Tensor a = full<float>({size, size}, 0.5F, device);
  const Tensor b = full<float>({size, size}, 4.0F, device);
  for (const float element : matmul(a, b).to_vector()) {
    if (element != 2 * size) return false;
  }
  return true;
}

bool try_on(Cuda device, const char* what, bool (*is_right)(Cuda)) {
  std::cout << "Cuda{" << device.ordinal << "}, " << what << ": " << std::flush;
  try {
    const bool right = is_right(device);
    std::cout << (right ? "works" : "gives a wrong result. Look for Xid errors in dmesg; the card may be failing")
              << '\n';
    return right;
  } catch (const Error& error) {
    std::cout << error.what() << '\n';
    return false;
  }
}

}  // namespace

int main() {
  const auto report = diagnose();
  std::cout << report << '\n';
  bool all_work = !report.usable.empty() && report.usable.size() == static_cast<std::size_t>(device_count());
  for (const Cuda device : report.usable) {
    all_work &= try_on(device, "a kernel", kernel_is_right);
    all_work &= try_on(device, "a GEMM", gemm_is_right);
  }
  return all_work ? 0 : 1;
}
