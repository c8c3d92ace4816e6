// SmolLM2: a prompt, and one token after a prompt. The result is the logits.

#include <memory>

#include "../smollm2.hpp"
#include "with_sinter.hpp"

namespace bench {
namespace {

using namespace sinter;

/// Weights of bfloat16 whose products round their other operand to that too, as those of the peers do.
template <class Weights>
struct Rounding {
  Weights weights;
};

template <class X, class Weights>
auto linear(const X& x, const Rounding<Weights>& w) {
  return cast<float>(sinter::linear(cast<bfloat16>(x), w.weights));
}

template <int Axis, class Weights>
auto take(const Rounding<Weights>& w, const Tensor<Index, 1>& tokens) {
  return cast<float>(sinter::take<Axis>(w.weights, tokens));
}

template <class Keep>
Run language_model(Index length, bool is_token, Keep keep) {
  const auto model = std::make_shared<decltype(smollm2(0, keep))>(smollm2(length + 1, keep));
  const Tensor prompt = arange<Index>(length);
  const Tensor tokens = is_token ? full<Index>({1}, length) : prompt;
  if (is_token) (*model)(prompt, prompt);
  Tensor<float, 2> logits;
  const auto replay = capture(Host{}, [&] { logits = (*model)(tokens, tokens); });
  return {timing(replay), [=] { return replay(), logits.to_vector(); }};
}

}  // namespace

Run sinter_language_case(const Case& task) {
  const bool is_token = task.formula().ends_with("token");
  const Index length = task.sizes[0];
  if (task.precision() == "8 bits") return language_model(length, is_token, llama::in_8_bits);
  if (task.precision() == "float") return language_model(length, is_token, llama::in_float);
  return language_model(length, is_token, [](const auto& weights) { return Rounding{eval(cast<bfloat16>(weights))}; });
}

}  // namespace bench
