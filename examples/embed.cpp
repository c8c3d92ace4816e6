// Runs sentence-transformers/all-MiniLM-L6-v2 from its unchanged model.safetensors, and prints how alike sentences are.
//
//   python examples/embed_inputs.py inputs "The kettle boils." "Water is heating up." "Prices rose."
//   embed [--cpu | --gpu] inputs/model.safetensors inputs/ids.npy inputs/mask.npy [embeddings.npy]

#include <cstdint>
#include <cstdio>
#include <vector>

#include "choose_device.hpp"
#include "sinter/nn.hpp"
#include "sinter/npy.hpp"
#include "sinter/safetensors.hpp"

using namespace sinter;

namespace minilm {

// From the model's config.json.
constexpr Index vocabulary = 30522, most_tokens = 512, segments = 2;
constexpr Index width = 384, heads = 12, hidden = 1536, depth = 6;
constexpr double epsilon = 1e-12;

// BERT ends each half of a layer in the same way: it projects, adds the half's input, and normalises.
template <class Device>
struct Output : nn::Module<Output<Device>> {
  nn::Linear<float, Device> dense;
  nn::LayerNorm<float, Device> layer_norm;

  Output(Index in, Device device) : dense(in, width, device), layer_norm(width, device, {.eps = epsilon}) {}

  auto forward(const auto& x, const auto& input) { return eval(layer_norm(dense(x) + input)); }

  // These names, joined by dots, are the names in the file.
  void visit(auto& visitor) { visitor("dense", dense), visitor("LayerNorm", layer_norm); }
};

template <class Device>
struct SelfAttention : nn::Module<SelfAttention<Device>> {
  nn::Linear<float, Device> query, key, value;

  explicit SelfAttention(Device device)
      : query(width, width, device), key(width, width, device), value(width, width, device) {}

  // x is [sentences, tokens, width], and the mask [sentences, 1, 1, tokens].
  auto forward(const auto& x, const auto& mask) {
    const auto split_heads = [&](const auto& projected) {  // a view, as [sentences, heads, tokens, width / heads]
      return transpose<1, 2>(reshape(eval(projected), {x.shape()[0], x.shape()[1], heads, width / heads}));
    };
    const auto mixed = eval(attention(split_heads(query(x)), split_heads(key(x)), split_heads(value(x)), mask));
    return reshape(transpose<1, 2>(mixed), x.shape());
  }

  void visit(auto& visitor) { visitor("query", query), visitor("key", key), visitor("value", value); }
};

template <class Device>
struct Layer : nn::Module<Layer<Device>> {
  SelfAttention<Device> self_attention;
  Output<Device> attention_output;
  nn::Linear<float, Device> intermediate;
  Output<Device> output;

  explicit Layer(Device device)
      : self_attention(device),
        attention_output(width, device),
        intermediate(width, hidden, device),
        output(hidden, device) {}

  auto forward(const auto& x, const auto& mask) {
    const auto attended = attention_output(self_attention(x, mask), x);
    return output(gelu(intermediate(attended)), attended);
  }

  // A name may hold dots itself, which saves a module for each level of the file's names.
  void visit(auto& visitor) {
    visitor("attention.self", self_attention), visitor("attention.output", attention_output);
    visitor("intermediate.dense", intermediate), visitor("output", output);
  }
};

template <class Device>
struct Embeddings : nn::Module<Embeddings<Device>> {
  nn::Embedding<float, Device> word, position, segment;
  nn::LayerNorm<float, Device> layer_norm;

  explicit Embeddings(Device device)
      : word(vocabulary, width, device),
        position(most_tokens, width, device),
        segment(segments, width, device),
        layer_norm(width, device, {.eps = epsilon}) {}

  auto forward(const auto& ids) {
    const Tensor positions = arange<std::int64_t>(ids.shape()[1], ids.device());
    return eval(layer_norm(word(ids) + segment(zeros_like(ids)) + position(positions)));
  }

  void visit(auto& visitor) {
    visitor("word_embeddings", word), visitor("position_embeddings", position);
    visitor("token_type_embeddings", segment), visitor("LayerNorm", layer_norm);
  }
};

template <class Device>
struct SentenceEncoder : nn::Module<SentenceEncoder<Device>> {
  Embeddings<Device> embeddings;
  std::vector<Layer<Device>> layers;

  explicit SentenceEncoder(Device device) : embeddings(device) {
    for (Index i = 0; i < depth; ++i) layers.emplace_back(device);
  }

  // From ids and a mask of [sentences, tokens], a vector of length 1 for each sentence.
  auto forward(const auto& ids, const auto& mask) {
    auto x = embeddings(ids);
    for (auto& layer : layers) x = layer(x, unsqueeze<1>(unsqueeze<1>(mask)));
    const auto total = eval(sum<1>(where(unsqueeze<2>(mask), x, 0)));  // It points the same way as the tokens' mean.
    return eval(total / norm<1>(total, keepdims));
  }

  void visit(auto& visitor) { visitor("embeddings", embeddings), visitor("encoder.layer", layers); }
};

}  // namespace minilm

template <class Device>
void embed(const examples::Arguments& files, Device device) {
  const Tensor ids = load_npy<std::int64_t, 2>(files[1], device, {.convert = true});
  const Tensor mask = load_npy<std::int64_t, 2>(files[2], device, {.convert = true}) != 0;
  if (mask.shape() != ids.shape()) throw ShapeError("the ids and the mask must both be [sentences, tokens]");
  if (ids.shape()[1] > minilm::most_tokens)
    throw ShapeError("the model takes at most 512 tokens. Cut the sentences short");
  if (!all(any<1>(mask)).item())
    throw ValueError("the mask hides a whole sentence. It is 1 for a token, 0 for padding");

  minilm::SentenceEncoder model(device);
  load_state(files[0], model, {.allow_extra = true});  // The file also holds BERT's pooler, which is not used.
  const Tensor vectors = model(ids, mask);
  if (files.size() > 3) save_npy(files[3], vectors);

  const Tensor similarities = matmul(vectors, vectors.t()).to(Host{});
  std::printf("\nCosine similarities of the sentences:\n");
  for (int row = 0; row < similarities.shape()[0]; ++row) {
    std::printf("%3d:", row + 1);
    for (int column = 0; column < similarities.shape()[1]; ++column) std::printf(" %5.2f", similarities(row, column));
    std::printf("\n");
  }
}

int main(int argc, char** argv) {
  return examples::run_on_chosen_device(argc, argv, [](auto device, const examples::Arguments& files) {
    if (files.size() != 3 && files.size() != 4) {
      throw ValueError("usage: embed [--cpu | --gpu] model.safetensors ids.npy mask.npy [embeddings.npy]");
    }
    embed(files, device);
  });
}
