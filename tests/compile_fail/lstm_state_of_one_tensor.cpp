// expect: sinter: the state of an LSTM is std::tuple{h, c}
#include "sinter/nn.hpp"

using namespace sinter;

auto f(const nn::LSTM<>& lstm, const Tensor<float, 3>& x, const Tensor<float, 3>& h) { return lstm(x, h); }
