#pragma once

#include "sinter/nn.hpp"

namespace examples {

using namespace sinter;

/// Squeezes a row of features into a short code between 0 and 1, and rebuilds the row from it.
template <class T, class Device>
struct Autoencoder : nn::Module<Autoencoder<T, Device>> {
  using Linear = nn::Linear<T, Device>;
  using BatchNorm = nn::BatchNorm1d<T, Device>;

  nn::Sequential<Linear, BatchNorm, nn::ReLU, nn::Dropout, Linear, nn::Sigmoid> encoder;
  nn::Sequential<Linear, nn::ReLU, Linear> decoder;

  Autoencoder(Index features, Index hidden, Index code, double dropout, Device device)
      : encoder{Linear(features, hidden, device),
                BatchNorm(hidden, device),
                nn::ReLU{},
                nn::Dropout(dropout),
                Linear(hidden, code, device),
                nn::Sigmoid{}},
        decoder{Linear(code, hidden, device), nn::ReLU{}, Linear(hidden, features, device)} {}

  // x is a Variable in training, and a plain tensor where nothing is to be recorded.
  auto forward(const auto& x) { return decoder(encoder(x)); }

  // The optimizer, train(), eval() and save_state all find the members through this.
  void visit(auto& visitor) { visitor("encoder", encoder), visitor("decoder", decoder); }
};

}  // namespace examples
