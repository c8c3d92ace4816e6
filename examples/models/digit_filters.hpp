#pragma once

#include "sinter/sinter.hpp"

namespace examples {

using namespace sinter;

/// A convolutional network for 8 x 8 digits: a layer of 3 x 3 filters, a ReLU, and a linear layer.
template <class Device>
struct DigitFilters {
  using Maps = Tensor<float, 4, Device>;
  using Matrix = Tensor<float, 2, Device>;

  static constexpr Index channels = 32, features = channels * 6 * 6, classes = 10;
  static constexpr float rate = 0.0625f;    // for each picture, since the loss is a sum
  static constexpr float smoothing = 0.2f;  // the share of each label that is spread over all classes

  Maps filters;
  Matrix weights;

  explicit DigitFilters(Device device)
      : filters(0.35 * randn<float>({channels, 1, 3, 3}, device)), weights(zeros<float>({features, classes}, device)) {}

  /// From pictures of [batch, 1, 8, 8]. The ReLU runs inside the convolution's kernel.
  Matrix hidden(const Maps& x) const { return reshape(eval(relu(conv2d(x, filters))), {x.shape()[0], features}); }

  Matrix scores(const Maps& x) const { return matmul(hidden(x), weights); }

  /// One step of gradient descent on the cross-entropy. `decay` scales the rate; as a tensor, it can change between
  /// the replays of a captured step.
  void step(const Maps& x, const Matrix& y, const Tensor<float, 0, Device>& decay) const {
    const Matrix h = hidden(x);
    const Matrix logits = matmul(h, weights);
    const Matrix d = decay * (softmax(logits) - ((1 - smoothing) * y + smoothing / classes));
    const Matrix dh = where(h > 0, rate * matmul(d, weights.t()), 0);
    weights -= rate * matmul(h.t(), d);
    // The gradient of the filters is a convolution too, in which the batch and the channels change places.
    const Maps maps = reshape(dh, {x.shape()[0], channels, 6, 6});
    transpose<0, 1>(filters) -= conv2d(transpose<0, 1>(x), transpose<0, 1>(maps));
  }
};

}  // namespace examples
