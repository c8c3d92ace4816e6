// How fast the model of the generate example reads its weights on Host, beside a plain read of the same bytes. The
// sizes are those of SmolLM2-135M, whose weights come from main memory. A token is timed with its attention and its
// sampling.
//
//   sinter-decoding [rounds = 15]

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <span>
#include <vector>

#include "smollm2.hpp"

namespace {

using namespace sinter;

constexpr Index prompt_length = 128;

using Bytes = std::span<const char>;

/// Reads several distant parts at once, which is a quarter faster than reading from one end to the other.
struct Read {
  SINTER_HOST_FN static void run(Bytes bytes, unsigned* result) {
    using Lane = detail::host::Simd<unsigned, 8>;
    constexpr std::size_t parts = 4;
    constexpr std::size_t line = 2 * sizeof(Lane::Vector);
    const std::size_t each = bytes.size() / (parts * line) * line;
    Lane::Vector seen[2] = {};
    for (std::size_t done = 0; done < each; done += line) {
      SINTER_UNROLL(8)
      for (std::size_t i = 0; i < 2 * parts; ++i) {
        Lane::Vector words;
        std::memcpy(&words, bytes.data() + i / 2 * each + done + i % 2 * sizeof words, sizeof words);
        seen[i % 2] |= words;
      }
    }
    for (int lane = 0; lane < 8; ++lane) *result |= seen[0][lane] | seen[1][lane];
  }
};

/// Each thread reads its share of every tensor, and waits for no other.
void read_all(const std::vector<Bytes>& tensors, int threads) {
  detail::host::parallel_for(threads, [&](Index thread) {
    unsigned seen = 0;
    for (const Bytes bytes : tensors) {
      const std::size_t share = bytes.size() / static_cast<std::size_t>(threads);
      detail::host::clones_of<Read>.best()(bytes.subspan(share * static_cast<std::size_t>(thread), share), &seen);
    }
    asm volatile("" : : "r"(seen));
  });
}

/// Lists the memory that a tensor or an expression reads.
template <class N>
void list_bytes(const N& node, std::vector<Bytes>& tensors) {
  if constexpr (N::kind == detail::Kind::leaf && N::rank == 2) {
    tensors.emplace_back(reinterpret_cast<const char*>(node.data),
                         static_cast<std::size_t>(node.numel()) * sizeof *node.data);
  }
  detail::for_each_child(node, [&](const auto& child) { list_bytes(child, tensors); });
}

/// The median seconds of each piece of work. They take turns, so that all meet the same load on the machine.
std::vector<double> median_seconds(const std::vector<std::function<void()>>& works, int rounds) {
  std::vector<std::vector<double>> times(works.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < works.size(); ++i) {
      const auto start = std::chrono::steady_clock::now();
      works[i]();
      times[i].push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& all : times) {
    std::sort(all.begin(), all.end());
    medians.push_back(all[all.size() / 2]);
  }
  return medians;
}

template <class Keep>
void measure(const char* name, int rounds, Keep keep) {
  const auto model = bench::smollm2(prompt_length + 1, keep);
  std::vector<Bytes> tensors;
  list_bytes(detail::as_node(model.unembedding), tensors);
  for (const auto& layer : model.layers) {
    for (const auto* weights : {&layer.qkv, &layer.output, &layer.gate, &layer.up, &layer.down})
      list_bytes(detail::as_node(*weights), tensors);
  }
  double gigabytes = 0;
  for (const Bytes bytes : tensors) gigabytes += static_cast<double>(bytes.size()) / 1e9;
  const Tensor prompt = arange<Index>(prompt_length);
  const Tensor next = full<Index>({1}, prompt_length);
  model(prompt, prompt);
  for (const int threads : {1, 2}) {
    set_num_threads(threads);
    const auto draw = capture(Host{}, [&] { llama::sample(model(next, next), {}); });
    const auto token = median_seconds({draw, [&] { read_all(tensors, threads); }}, rounds);
    std::printf("| %s | %d | %.1f | %.1f | %.1f | %.0f%% |\n", name, threads, token[0] * 1e3, gigabytes / token[0],
                gigabytes / token[1], 100 * token[1] / token[0]);
  }
}

}  // namespace

int main(int count, char** arguments) {
  const int rounds = count > 1 ? std::max(static_cast<int>(std::strtol(arguments[1], nullptr, 10)), 1) : 15;
  std::puts("| Weights | Threads | A token, ms | GB/s | A read, GB/s | Share |");
  std::puts("| --- | --: | --: | --: | --: | --: |");
  measure("`float`", rounds, llama::in_float);
  measure("`bfloat16`", rounds, llama::in_bfloat16);
  measure("8 bits", rounds, llama::in_8_bits);
}
