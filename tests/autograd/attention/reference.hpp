#pragma once

// Attention and its gradients by plain loops in double, on [batch, heads, length, width].

#include <algorithm>
#include <array>
#include <functional>

#include "support/test.hpp"

namespace sinter::test::attending {

/// It broadcasts along axes of size 1, and has a gradient for each element.
struct Array {
  std::size_t place(Index a, Index b, Index c, Index d) const {
    return static_cast<std::size_t>(((a % shape[0] * shape[1] + b % shape[1]) * shape[2] + c % shape[2]) * shape[3] +
                                    d % shape[3]);
  }
  double operator()(Index a, Index b, Index c, Index d) const { return elements[place(a, b, c, d)]; }
  double& gradient_at(Index a, Index b, Index c, Index d) { return gradient[place(a, b, c, d)]; }

  Sizes shape;
  Values elements;
  Values gradient = Values(elements.size());
};

template <class X>
Array array_of(const X& x) {
  Sizes shape = sizes(x);
  shape.resize(4, 1);
  return {shape, values(x)};
}

inline Array everywhere(double value) { return {{1, 1, 1, 1}, {value}}; }

struct Reference {
  /// Gives the result, and adds the gradients of its dot product with `cotangent`.
  Values run(const Array& cotangent) {
    Values result;
    for (Index row = 0; row < cotangent.shape[0] * cotangent.shape[1] * q.shape[2]; ++row) {
      const Index head = row / q.shape[2];
      run_row(head / cotangent.shape[1], head % cotangent.shape[1], row % q.shape[2], cotangent, result);
    }
    return result;
  }

  Array q, k, v;
  Array mask = everywhere(1);
  Array bias = everywhere(0);
  Array counts = everywhere(static_cast<double>(k.shape[2]));
  /// What dropout multiplies each weight by.
  Array kept = everywhere(1);
  double scale = 1 / std::sqrt(std::max(static_cast<double>(q.shape[3]), 1.0));
  bool is_causal = false;
  bool is_from_end = false;
  /// Gives a score and its slope.
  std::function<std::array<double, 2>(double, Index, Index)> through = [](double score, Index, Index) {
    return std::array<double, 2>{score, 1};
  };

 private:
  struct SeenKey {
    Index key;
    double weight, slope, gradient;
  };

  std::vector<SeenKey> weigh(Index b, Index h, Index key_head, Index i) const {
    const auto keys = static_cast<Index>(counts(b, h, 0, 0));
    const Index position = is_from_end ? i + keys - q.shape[2] : i;
    std::vector<SeenKey> seen;
    double largest = -inf;
    for (Index j = 0; j < keys && (!is_causal || j <= position); ++j) {
      if (mask(b, h, i, j) == 0 || bias(b, h, i, j) == -inf) continue;
      double product = 0;
      for (Index d = 0; d < q.shape[3]; ++d) product += q(b, h, i, d) * k(b, key_head, j, d);
      const std::array<double, 2> score = through(scale * product + bias(b, h, i, j), position, j);
      if (score[0] > -inf) seen.push_back({j, score[0], score[1], 0});
      largest = std::max(largest, score[0]);
    }
    double total = 0;
    for (SeenKey& key : seen) total += key.weight = std::exp(key.weight - largest);
    for (SeenKey& key : seen) key.weight /= total;
    return seen;
  }

  void run_row(Index b, Index h, Index i, const Array& cotangent, Values& result) {
    const Index key_head = h / (cotangent.shape[1] / std::max(k.shape[1], v.shape[1]));
    std::vector<SeenKey> seen = weigh(b, h, key_head, i);
    double mean_gradient = 0;
    for (Index d = 0; d < v.shape[3]; ++d) {
      const double outer = cotangent(b, h, i, d);
      double sum = 0;
      for (SeenKey& key : seen) {
        const double factor = kept(b, h, i, key.key);
        const double value = v(b, key_head, key.key, d);
        sum += key.weight * factor * value;
        v.gradient_at(b, key_head, key.key, d) += key.weight * factor * outer;
        key.gradient += factor * value * outer;
      }
      result.push_back(sum);
      mean_gradient += sum * outer;
    }
    for (const SeenKey& key : seen) {
      const double of_score = key.weight * (key.gradient - mean_gradient) * key.slope;
      bias.gradient_at(b, h, i, key.key) += of_score;
      for (Index d = 0; d < q.shape[3]; ++d) {
        q.gradient_at(b, h, i, d) += scale * of_score * k(b, key_head, key.key, d);
        k.gradient_at(b, key_head, key.key, d) += scale * of_score * q(b, h, i, d);
      }
    }
  }
};

}  // namespace sinter::test::attending
