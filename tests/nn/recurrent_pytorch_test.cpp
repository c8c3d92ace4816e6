// LSTM and GRU against what tests/reference/recurrent.py recorded from PyTorch.

#include <string>

#include "recurrent/modules.hpp"
#include "sinter/safetensors.hpp"

namespace sinter::test::recurrent {

template <class M>
struct Recorded {
  static constexpr const char* path = SINTER_TEST_DIR "/reference/recurrent.safetensors";

  Recorded() { load_state(path, module, {.allow_extra = true, .prefix = prefix + "start."}); }

  /// A GRU's c is its h.
  template <int Rank = 3>
  Tensor<double, Rank, Device> get(std::string name) const {
    if (!is_lstm<M> && name.ends_with(".c")) name.back() = 'h';
    return file.get<double, Rank>(prefix + name, device);
  }

  void check_gradients(const std::string& group) const {
    detail::visit_state(module, [&]<class P>(const std::string& name, const P& weight) {
      INFO(name);
      check_close(weight.grad(), values(get<P::rank>(group + name)), 1e-12);
    });
  }

  std::string prefix = is_lstm<M> ? "lstm." : "gru.";
  Safetensors file{path};
  M module{2, 3, device, {.layers = 2, .bidirectional = true}};
  Tensor<Index, 1, Device> lengths = lengths_of({2, 4, 1});
};

TEST_CASE_TEMPLATE("a recurrent layer loads PyTorch's state, and gives its results and gradients", M,
                   nn::LSTM<double, Device>, nn::GRU<double, Device>) {
  const Recorded<M> recorded;
  const Variable x = parameter(recorded.get("data.x"));
  const Variable h = parameter(recorded.get("data.h"));
  const Variable c = parameter(recorded.get("data.c"));
  const auto results = call(recorded.module, x, h, c, recorded.lengths);
  check_close(results[0], values(recorded.get("result.outputs")), 1e-13);
  check_close(results[1], values(recorded.get("result.h")), 1e-13);
  check_close(results[2], values(recorded.get("result.c")), 1e-13);
  CHECK_EQ(sizes(results[1]), sizes(recorded.get("result.h")));

  const auto sines = [&](std::size_t i) { return Variable(sum(sin(results[i]))); };
  Variable(sines(0) + sines(1) + (is_lstm<M> ? 1 : 0) * sines(2)).backward();
  recorded.check_gradients("gradient.");
  check_close(x.grad(), values(recorded.get("gradient.x")), 1e-12);
  check_close(h.grad(), values(recorded.get("gradient.h")), 1e-12);
  if (is_lstm<M>) check_close(c.grad(), values(recorded.get("gradient.c")), 1e-12);
}

TEST_CASE_TEMPLATE("second derivatives pass a recurrent layer, and train it as in PyTorch", M, nn::LSTM<double, Device>,
                   nn::GRU<double, Device>) {
  const Recorded<M> recorded;
  const Tensor x = recorded.get("data.x");
  const Tensor h = recorded.get("data.h");
  const Tensor c = recorded.get("data.c");
  const auto outputs = [&](const auto& at) { return call(recorded.module, at, h, c, recorded.lengths)[0]; };
  const auto slope = [&](const auto& at) { return jvp(outputs, at, ones_like(x)).second; };
  const Variable curvature = jvp(slope, track(x), ones_like(x)).second;
  check_close(curvature, values(recorded.get("curvature.value")), 1e-12);
  Variable(sum(square(curvature))).backward();
  recorded.check_gradients("curvature.");
}

TEST_CASE_TEMPLATE("grad passes the state of a recurrent layer", M, nn::LSTM<double, Device>, nn::GRU<double, Device>) {
  const Recorded<M> recorded;
  const auto loss = [&]<class V>(const V& h) {
    const auto results =
        call(recorded.module, recorded.get("data.x"), h, V(track(recorded.get("data.c"))), recorded.lengths);
    const auto sines = [&](std::size_t i) { return eval(sum(V(sin(results[i])))); };
    return sines(0) + sines(1) + (is_lstm<M> ? 1 : 0) * sines(2);
  };
  check_close(grad(loss, recorded.get("data.h")), values(recorded.get("gradient.h")), 1e-12);
}

}  // namespace sinter::test::recurrent
