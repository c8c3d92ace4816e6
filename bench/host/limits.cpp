// What the machine allows: a copy that moves as many bytes as a case must, or as many multiply-adds and nothing else.

#include <algorithm>
#include <cstring>
#include <memory>

#include "contenders.hpp"

namespace bench {
namespace {

#if defined(__AVX512F__)
using Vector = float __attribute__((vector_size(64)));
#elif defined(__AVX__)
using Vector = float __attribute__((vector_size(32)));
#else
using Vector = float __attribute__((vector_size(16)));
#endif

constexpr int chains = 12;
constexpr Index turns = 100'000;
constexpr double flops_per_burst = 2.0 * turns * chains * sizeof(Vector) / sizeof(float);

volatile float opaque = 0.5F;

void multiply_add_burst() {
  const Vector factor = Vector{} + opaque;
  Vector sums[chains];
  for (int chain = 0; chain < chains; ++chain) sums[chain] = factor * static_cast<float>(chain);
  for (Index turn = 0; turn < turns; ++turn) {
#pragma GCC unroll chains
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  Vector total{};
  for (const Vector& sum : sums) total += sum;
  asm volatile("" ::"m"(total));
}

template <class Work>
void on_each_thread(int threads, const Work& work) {
  if (threads == 1) return work(0);
#pragma omp parallel for num_threads(threads)
  for (int thread = 0; thread < threads; ++thread) work(thread);
}

Run prepare(const Case& task, int threads) {
  if (task.flops > 0) {
    const double bursts = task.flops * (task.precision() == "double" ? 2 : 1) / (threads * flops_per_burst);
    const auto time_bursts = timing([threads] { on_each_thread(threads, [](int) { multiply_add_burst(); }); });
    return {[=](Index steps) { return time_bursts(4) / 4 * bursts * static_cast<double>(steps); }, {}};
  }
  const auto share = static_cast<std::size_t>(task.bytes) / 2 / static_cast<std::size_t>(threads);
  const std::size_t vectors = share / sizeof(Vector) + 1;
  const auto memory = std::make_shared<std::vector<Vector>>(2 * vectors * static_cast<std::size_t>(threads));
  return {timing([=] {
            on_each_thread(threads, [&](int thread) {
              Vector* own = memory->data() + 2 * vectors * static_cast<std::size_t>(thread);
              std::memcpy(own + vectors, own, share);
            });
          }),
          {}};
}

}  // namespace

void add_limits(std::vector<Contender>& contenders) { contenders.push_back({Column::limit, "limit", prepare}); }

}  // namespace bench
