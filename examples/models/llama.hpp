#pragma once

// LLaMA (Touvron et al., 2023) with grouped heads and a cache of keys and values, as SmolLM2 uses it.

#include <string>
#include <vector>

#include "sinter/sinter.hpp"

namespace llama {

using namespace sinter;  // NOLINT(google-build-using-namespace)

struct Config {
  Index layers, heads, key_heads, head_width;
  /// The positions that the cache holds.
  Index context;
  double epsilon, rope_base;
  bool ties_embeddings;
};

// The forms that a matrix of weights is kept in. Products read each in place, and all other values are float.
inline constexpr auto in_float = [](const auto& weights) { return weights; };
inline constexpr auto in_bfloat16 = [](const auto& weights) { return cast<float>(eval(cast<bfloat16>(weights))); };
inline constexpr auto in_8_bits = [](const auto& weights) { return quantize(weights); };

template <class Device>
using Matrix = Tensor<float, 2, Device>;
template <class Device>
using Integers = Tensor<Index, 1, Device>;

template <class Weights, class Device>
struct Layer {
  // x is [tokens, width]. For one token on a GPU, each statement with a result in memory is one launch.
  Matrix<Device> operator()(const Matrix<Device>& x, const Integers<Device>& positions, const Config& config) const {
    const Index tokens = x.shape()[0];
    const Tensor projected = linear(rms_norm(x, attention_norm, config.epsilon), qkv);
    const Tensor heads = transpose<0, 1>(reshape(projected, {tokens, -1, config.head_width}));
    const Tensor q = slice<0>(heads, 0, config.heads);
    const Tensor k = slice<0>(heads, config.heads, config.heads + config.key_heads);
    const Tensor v = slice<0>(heads, config.heads + config.key_heads, heads.shape()[0]);
    index_copy<1>(keys, positions, rope(k, positions, {.base = config.rope_base}));
    index_copy<1>(values, positions, v);

    const auto seen = key_count(select<0>(positions, -1) + 1);
    const auto mixed = attention(rope(q, positions, {.base = config.rope_base}), keys, values, causal_from_end, seen);
    const Tensor joined = reshape(transpose<0, 1>(mixed), {tokens, -1});
    const Tensor h = x + linear(joined, output);

    const auto normed = rms_norm(h, mlp_norm, config.epsilon);
    const Tensor gated = silu(linear(normed, gate)) * linear(normed, up);
    return h + linear(gated, down);
  }

  Tensor<float, 1, Device> attention_norm, mlp_norm;
  Weights qkv, output, gate, up, down;
  /// [key heads, context, head width]. Only the positions so far are ever read.
  Tensor<float, 3, Device> keys, values;
};

template <class Weights, class Device>
struct Model {
  // Adds some tokens to the cache at these positions, and gives the logits of the token after them.
  Matrix<Device> operator()(const Integers<Device>& tokens, const Integers<Device>& positions) const {
    Matrix<Device> x = take<0>(embedding, tokens);
    for (const auto& layer : layers) x = layer(x, positions, config);
    return linear(rms_norm(slice<0>(x, -1, x.shape()[0]), norm, config.epsilon), unembedding);
  }

  Config config;
  Weights embedding, unembedding;
  Tensor<float, 1, Device> norm;
  std::vector<Layer<Weights, Device>> layers;
};

// `file` gives tensors under the names that transformers saves, and `keep` is one of the forms above.
template <class File, class Keep, class Device>
auto load(const File& file, const Config& config, Keep keep, Device device) {
  const auto vector = [&](const std::string& name) {
    return file.template get<float, 1>(name + ".weight", device, {.convert = true});
  };
  const auto matrix = [&](const std::string& name) {
    return file.template get<float, 2>(name + ".weight", device, {.convert = true});
  };
  const auto cache = [&] { return empty<float>({config.key_heads, config.context, config.head_width}, device); };

  auto embedding = keep(matrix("model.embed_tokens"));
  Model<decltype(embedding), Device> model{
      config, embedding, config.ties_embeddings ? embedding : keep(matrix("lm_head")), vector("model.norm"), {}};
  for (Index i = 0; i < config.layers; ++i) {
    const std::string layer = "model.layers." + std::to_string(i);
    const std::string self = layer + ".self_attn";
    const Tensor qkv = concat<0>(matrix(self + ".q_proj"), matrix(self + ".k_proj"), matrix(self + ".v_proj"));
    model.layers.push_back({vector(layer + ".input_layernorm"), vector(layer + ".post_attention_layernorm"), keep(qkv),
                            keep(matrix(self + ".o_proj")), keep(matrix(layer + ".mlp.gate_proj")),
                            keep(matrix(layer + ".mlp.up_proj")), keep(matrix(layer + ".mlp.down_proj")), cache(),
                            cache()});
  }
  return model;
}

struct Sampling {
  Index top_k = 50;
  double top_p = 0.9;
  double temperature = 0.6;
};

// Draws one of the `top_k` likeliest tokens, from the fewest of them whose probabilities add up to `top_p`.
template <class Device>
auto sample(const Matrix<Device>& logits, const Sampling& sampling) {
  const auto [likeliest, tokens] = topk<-1>(logits, sampling.top_k);
  const Tensor p = softmax(likeliest / sampling.temperature);
  const Tensor drawn = multinomial(where(cumsum<-1>(p) - p < sampling.top_p, p, 0));
  return take<0>(select<0>(tokens, 0), drawn);
}

}  // namespace llama
