#pragma once

// The model of the generate example at the sizes of SmolLM2-135M, with seeded weights. host/inputs.py makes the same.

#include <string>

#include "../examples/models/llama.hpp"
#include "operands.hpp"

namespace bench {

/// Stands in for a model's file. The matrices take seeds from 2 on, in the order of transformers' state.
struct SmolLm2Weights {
  static constexpr Index width = 576, hidden = 1536, key_width = 192, vocabulary = 49152;

  struct Conversion {
    bool convert;
  };

  template <class T, int Rank>
  sinter::Tensor<T, Rank> get(const std::string& name, sinter::Host host, Conversion /*options*/) const {
    if constexpr (Rank == 1) {
      return sinter::ones<T>({width});
    } else {
      const struct {
        const char* name;
        Index outputs, inputs;
      } matrices[] = {{"q_proj", width, width},    {"k_proj", key_width, width}, {"v_proj", key_width, width},
                      {"o_proj", width, width},    {"gate_proj", hidden, width}, {"up_proj", hidden, width},
                      {"down_proj", width, hidden}};
      for (int i = 0; const auto& matrix : matrices) {
        if (name.find(matrix.name) != std::string::npos) {
          const int layer = std::stoi(name.substr(name.find_first_of("0123456789")));
          return seeded(host, 3 + 7 * layer + i, 0.02F, matrix.outputs, matrix.inputs);
        }
        ++i;
      }
      return seeded(host, 2, 0.5F, vocabulary, width);
    }
  }
};

/// `keep` is a form of the weights, as in llama.hpp.
template <class Keep>
auto smollm2(Index context, Keep keep) {
  const llama::Config config{.layers = 30,
                             .heads = 9,
                             .key_heads = 3,
                             .head_width = 64,
                             .context = context,
                             .epsilon = 1e-5,
                             .rope_base = 1e5,
                             .ties_embeddings = true};
  return llama::load(SmolLm2Weights{}, config, keep, sinter::Host{});
}

}  // namespace bench
