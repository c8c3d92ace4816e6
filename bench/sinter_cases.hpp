#pragma once

#include <sinter/sinter.hpp>

#include "cases.hpp"

namespace bench {

using Matrix = sinter::Tensor<float, 2>;
using Vector = sinter::Tensor<float, 1>;

inline Matrix matrix(int seed, std::int64_t rows, std::int64_t columns, float scale = 1) {
  return sinter::from_vector<float>(values(seed, rows * columns, scale), {rows, columns});
}

/// The operands that every case draws from: three matrices, and two vectors as long as their rows.
struct Operands {
  explicit Operands(Size size)
      : a(matrix(1, size.rows, size.columns)),
        b(matrix(2, size.rows, size.columns)),
        c(matrix(3, size.rows, size.columns)),
        weight(sinter::select<0>(matrix(4, 1, size.columns), 0)),
        bias(sinter::select<0>(matrix(5, 1, size.columns), 0)) {}

  Matrix a, b, c;
  Vector weight, bias;
};

/// Times assigning `expression(operands)` to a tensor that exists already.
template <class Expression>
std::function<Run(Size)> assigning(Expression expression) {
  return [expression](Size size) {
    const Operands x(size);
    const auto out = sinter::zeros_like(expression(x));
    return Run{[=] { out.assign(expression(x)); }, [=] { return out.to_vector(); }};
  };
}

}  // namespace bench
