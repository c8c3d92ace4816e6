// How fast the products of a language model read its weights on Host, beside a plain read of the same bytes. The sizes
// are those of SmolLM2-135M, whose weights come from main memory. It also times prompts of several rows.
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

#include "sinter/sinter.hpp"

namespace {

using namespace sinter;

constexpr Index layer_count = 30;
constexpr Index width = 576;
constexpr Index projected_width = 960;
constexpr Index hidden_width = 1536;
constexpr Index vocabulary = 49152;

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

/// A decoder without its attention. Activations have elements of type T.
template <class T, class Weights>
class Model {
 public:
  /// `convert` turns a matrix of floats into weights.
  explicit Model(const auto& convert) : output_(make(convert, vocabulary, width)) {
    for (Index i = 0; i < layer_count; ++i) {
      layers_.push_back({make(convert, projected_width, width), make(convert, width, width),
                         make(convert, hidden_width, width), make(convert, hidden_width, width),
                         make(convert, width, hidden_width)});
    }
  }

  /// The logits of the last row.
  Tensor<T, 1, Host> operator()(Tensor<T, 2, Host> x) const {
    for (const Layer& layer : layers_) {
      const Tensor projected = linear(rms_norm(x, gain_), layer.project);
      x = x + linear(slice<1>(projected, 0, width), layer.mix);
      const auto h = rms_norm(x, gain_);
      const Tensor gated = silu(linear(h, layer.gate)) * linear(h, layer.up);
      x = x + linear(gated, layer.down);
    }
    return linear(rms_norm(select<0>(x, -1), gain_), output_);
  }

  const std::vector<Bytes>& tensors() const { return tensors_; }

 private:
  struct Layer {
    Weights project, mix, gate, up, down;
  };

  Weights make(const auto& convert, Index outputs, Index inputs) {
    Weights weights = convert(eval((rand<float>({outputs, inputs}) - 0.5) * 0.1));
    list_bytes(detail::as_node(weights), tensors_);
    return weights;
  }

  std::vector<Bytes> tensors_;
  Weights output_;
  std::vector<Layer> layers_;
  Tensor<T, 1, Host> gain_ = ones<T>({width});
};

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

template <class T, class Convert>
void measure(const char* name, int rounds, const Convert& convert) {
  const Model<T, decltype(convert(Tensor<float, 2, Host>()))> model(convert);
  double gigabytes = 0;
  for (const Bytes bytes : model.tensors()) gigabytes += static_cast<double>(bytes.size()) / 1e9;
  const Tensor prompt = randn<T>({128, width});
  const auto run = [&](Index rows) { return [&, rows] { model(slice<0>(prompt, 0, rows)); }; };
  for (const int threads : {1, 2}) {
    set_num_threads(threads);
    const auto token = median_seconds({run(1), [&] { read_all(model.tensors(), threads); }}, rounds);
    const auto prompts = median_seconds({run(4), run(32), run(128)}, rounds / 10 + 1);
    std::printf("| %s | %d | %.2f | %.1f | %.1f | %.0f%% | %.0f | %.0f | %.0f |\n", name, threads, token[0] * 1e3,
                gigabytes / token[0], gigabytes / token[1], 100 * token[1] / token[0], prompts[0] * 1e3,
                prompts[1] * 1e3, prompts[2] * 1e3);
  }
}

}  // namespace

int main(int count, char** arguments) {
  const int rounds = count > 1 ? std::max(static_cast<int>(std::strtol(arguments[1], nullptr, 10)), 1) : 15;
  std::puts("| Weights | Threads | A token, ms | GB/s | A read, GB/s | Share | 4 rows, ms | 32 rows | 128 rows |");
  std::puts("| --- | --: | --: | --: | --: | --: | --: | --: | --: |");
  measure<float>("float", rounds, [](const auto& w) { return w; });
  measure<bfloat16>("bfloat16", rounds, [](const auto& w) { return eval(cast<bfloat16>(w)); });
  measure<float>("bfloat16, cast to float", rounds, [](const auto& w) { return cast<float>(eval(cast<bfloat16>(w))); });
  measure<float>("8 bits", rounds, [](const auto& w) { return quantize(w); });
  measure<bfloat16>("8 bits, in bfloat16", rounds, [](const auto& w) { return quantize(cast<bfloat16>(w)); });
}
