// The cases of attention: forward, and forward with backward, in float and in 16 bits.

#include "sinter/nn.hpp"
#include "tensors.hpp"

namespace bench {
namespace {

using namespace sinter;

/// The sizes are the batch, the heads, the length and the width.
template <class T>
void measure_passes(const std::string& name, const Sizes& sizes) {
  if (!begin_part(name, sizes)) return;
  const auto heads = [&](int seed) { return eval(cast<T>(input(seed, sizes[0], sizes[1], sizes[2], sizes[3]))); };
  const Tensor q = heads(1), k = heads(2), v = heads(3);
  const Tensor y = zeros_like(q);
  const bool is_causal = name.starts_with("causal");
  Case forward{name, sizes};
  if constexpr (std::same_as<T, float>) {
    forward.result = y.data();
    forward.result_count = y.numel();
  }
  forward.contenders = {{fused_name, [&] { y.assign(attention(q, k, v, is_causal)); }}};
  measure(forward);

  const Variable queries = parameter(q), keys = parameter(k), values = parameter(v);
  const Work step = [&] { Variable(sum(attention(queries, keys, values, is_causal))).backward(); };
  step();  // It allocates the gradients.
  constexpr int with_the_loss = 4;
  constexpr int rounding_into_parameters = sizeof(T) == 2 ? 3 : 0;
  Case both{name + " and its gradients", sizes, with_the_loss + rounding_into_parameters};
  both.contenders = {{fused_name, step}};
  measure(both);
}

void measure_masked(const Sizes& sizes) {
  if (!begin_part("masked attention", sizes)) return;
  const Floats<4> permuted = permute<0, 2, 1, 3>(input(1, sizes[0], sizes[2], sizes[1], sizes[3]));
  const Floats<4> packed = clone(permuted);
  const Floats<4> y = empty<float>(packed.shape(), gpu);
  const Tensor mask = input(2, sizes[0], 1, 1, sizes[2]) > -0.6;
  const auto run = [&](const char* name, const Floats<4>& x) {
    const Contender contender{fused_name, [&] { y.assign(attention(x, x, x, mask)); }};
    measure({name, sizes, 1, 0, y.data(), y.numel(), {contender}});
  };
  run("masked attention", packed);
  run("masked attention, permuted heads", permuted);
}

/// One query for each head, and four heads for each of the keys.
void measure_decoding(const Sizes& sizes) {
  const std::string name = "attention of one query";
  if (!begin_part(name, sizes)) return;
  const Floats<4> q = input(1, sizes[0], sizes[1], 1, sizes[3]);
  const Floats<4> k = input(2, sizes[0], sizes[1] / 4, sizes[2], sizes[3]);
  const Floats<4> v = input(3, sizes[0], sizes[1] / 4, sizes[2], sizes[3]);
  const Floats<4> y = zeros_like(q);
  measure({name, sizes, 1, 0, y.data(), y.numel(), {{fused_name, [&] { y.assign(attention(q, k, v)); }}}});
}

void measure_attention(Scale scale) {
  const bool is_timed = scale == Scale::timed;
  measure_masked(is_timed ? Sizes{32, 12, 128, 32} : Sizes{2, 4, 32, 16});
  measure_decoding({1, 8, is_timed ? 65536 : scale == Scale::tiny ? 256 : 4096, 64});
  const std::vector<Sizes> all = is_timed ? std::vector<Sizes>{{256, 8, 32, 32}, {4, 16, 2048, 64}, {2, 16, 2048, 128}}
                                          : std::vector<Sizes>{{1, 2, scale == Scale::tiny ? 16 : 128, 64}};
  for (const Sizes& sizes : all) {
    measure_passes<float>("attention", sizes);
    measure_passes<bfloat16>("attention in bfloat16", sizes);
    if (!is_timed) continue;
    measure_passes<float16>("attention in float16", sizes);
    measure_passes<float>("causal attention", sizes);
    measure_passes<bfloat16>("causal attention in bfloat16", sizes);
  }
}

const Suite attention_cases(measure_attention);

}  // namespace
}  // namespace bench
