#pragma once

// An encoder-decoder transformer. Its layers are PyTorch's with norm_first and batch_first, under the same names.

#include <cstdint>
#include <vector>

#include "sinter/nn.hpp"

namespace examples {

using namespace sinter;

inline constexpr std::int64_t padding = 0;  // the token that fills a sequence up to the batch's length

struct TransformerSizes {
  Index tokens, positions, width, heads, hidden, depth;
};

template <class T, class Device>
struct EncoderLayer : nn::Module<EncoderLayer<T, Device>> {
  nn::MultiheadAttention<T, Device> self_attention;
  nn::Linear<T, Device> up, down;
  nn::LayerNorm<T, Device> norm1, norm2;

  EncoderLayer(TransformerSizes sizes, Device device)
      : self_attention(sizes.width, sizes.heads, device),
        up(sizes.width, sizes.hidden, device),
        down(sizes.hidden, sizes.width, device),
        norm1(sizes.width, device),
        norm2(sizes.width, device) {}

  // eval() runs an expression, which keeps a value that is used twice from being computed twice.
  auto forward(auto x, const auto& source_mask) {
    const auto normed = eval(norm1(x));
    x = x + self_attention(normed, normed, normed, source_mask);
    return eval(x + down(relu(up(norm2(x)))));
  }

  void visit(auto& visitor) {
    visitor("self_attn", self_attention), visitor("linear1", up), visitor("linear2", down);
    visitor("norm1", norm1), visitor("norm2", norm2);
  }
};

template <class T, class Device>
struct DecoderLayer : nn::Module<DecoderLayer<T, Device>> {
  nn::MultiheadAttention<T, Device> self_attention, cross_attention;
  nn::Linear<T, Device> up, down;
  nn::LayerNorm<T, Device> norm1, norm2, norm3;

  DecoderLayer(TransformerSizes sizes, Device device)
      : self_attention(sizes.width, sizes.heads, device),
        cross_attention(sizes.width, sizes.heads, device),
        up(sizes.width, sizes.hidden, device),
        down(sizes.hidden, sizes.width, device),
        norm1(sizes.width, device),
        norm2(sizes.width, device),
        norm3(sizes.width, device) {}

  // The target's padding comes last, so `causal` hides it from every real token.
  auto forward(auto x, const auto& memory, const auto& source_mask) {
    const auto normed = eval(norm1(x));
    x = x + self_attention(normed, normed, normed, causal);
    x = x + cross_attention(norm2(x), memory, memory, source_mask);
    return eval(x + down(relu(up(norm3(x)))));
  }

  void visit(auto& visitor) {
    visitor("self_attn", self_attention), visitor("multihead_attn", cross_attention);
    visitor("linear1", up), visitor("linear2", down);
    visitor("norm1", norm1), visitor("norm2", norm2), visitor("norm3", norm3);
  }
};

template <class T, class Device>
struct Transformer : nn::Module<Transformer<T, Device>> {
  nn::Embedding<T, Device> tokens, positions;
  // A layer gives the type that it takes, so depth is a loop at run time and costs the compiler nothing.
  std::vector<EncoderLayer<T, Device>> encoder;
  std::vector<DecoderLayer<T, Device>> decoder;
  nn::LayerNorm<T, Device> encoder_norm, decoder_norm;
  nn::Linear<T, Device> output;

  Transformer(TransformerSizes sizes, Device device)
      : tokens(sizes.tokens, sizes.width, device),
        positions(sizes.positions, sizes.width, device),
        encoder_norm(sizes.width, device),
        decoder_norm(sizes.width, device),
        output(sizes.width, sizes.tokens, device) {
    for (Index i = 0; i < sizes.depth; ++i) {
      encoder.emplace_back(sizes, device);
      decoder.emplace_back(sizes, device);
    }
  }

  /// From tokens [batch, length], the scores [batch, length, tokens] of the token after each of `target`.
  auto forward(const auto& source, const auto& target) {
    // It broadcasts to [batch, heads, queries, keys], and true keeps.
    const Tensor source_mask = reshape(detach(source), {source.shape()[0], 1, 1, source.shape()[1]}) != padding;
    auto memory = embed(source);
    for (auto& layer : encoder) memory = layer(memory, source_mask);
    memory = encoder_norm(memory);
    auto x = embed(target);
    for (auto& layer : decoder) x = layer(x, memory, source_mask);
    return output(decoder_norm(x));
  }

  auto embed(const auto& ids) {
    // Without track_like this branch would not be recorded, and the positions would get no gradient.
    return eval(tokens(ids) + positions(track_like(ids, arange<std::int64_t>(ids.shape()[1], ids.device()))));
  }

  /// The cross-entropy of each target token but the first, given those before it.
  auto loss(const auto& source, const auto& target) {
    const auto scores = forward(source, track_like(source, slice<1>(target, 0, -1)));
    return cross_entropy(scores, slice<1>(target, 1, target.shape()[1]), {.ignore_index = padding});
  }

  void visit(auto& visitor) {
    visitor("tokens", tokens), visitor("positions", positions);
    visitor("encoder", encoder), visitor("encoder_norm", encoder_norm);
    visitor("decoder", decoder), visitor("decoder_norm", decoder_norm), visitor("output", output);
  }
};

}  // namespace examples
