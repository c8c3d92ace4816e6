#pragma once

#include <tuple>
#include <vector>

#include "sinter/lower/eval.hpp"
#include "sinter/ops/factories.hpp"

namespace sinter::data {

/// Sample i is row i of each tensor. The tensors are shared, not copied, and each batch stays on its tensor's device.
template <class First, class... Rest>
class TensorDataset {
  static_assert(((First::rank > 0) && ... && (Rest::rank > 0)),
                "sinter: a TensorDataset takes samples along the first axis, so each tensor needs one; use unsqueeze");

 public:
  explicit TensorDataset(const First& first, const Rest&... rest) : tensors_(first, rest...) {
    for (const detail::Dims shape : {first.shape().dims(), rest.shape().dims()...}) {
      if (shape.values[0] == size()) continue;
      detail::fail<ShapeError>(
          {"TensorDataset: every tensor needs one row for each sample, but the first axes differ: ",
           first.shape().dims(), " and ", shape});
    }
  }

  Index size() const { return std::get<0>(tensors_).shape().values[0]; }

  /// Copies of these rows of each tensor.
  std::tuple<First, Rest...> get_batch(const std::vector<Index>& indices) const {
    const auto rows = sinter::from_vector<Index>(indices, {indices.size()}, std::get<0>(tensors_).device());
    const auto rows_of = [&]<class X>(const X& x) -> X {
      if constexpr (std::same_as<detail::DeviceOf<X>, detail::DeviceOf<First>>) {
        if (x.device() == rows.device()) return sinter::take<0>(x, rows);
      }
      return sinter::take<0>(x, sinter::from_vector<Index>(indices, rows.shape(), x.device()));
    };
    return std::apply([&](const auto&... xs) { return std::tuple<First, Rest...>{rows_of(xs)...}; }, tensors_);
  }

 private:
  std::tuple<First, Rest...> tensors_;
};

template <detail::TensorLike First, detail::TensorLike... Rest>
TensorDataset(const First&, const Rest&...) -> TensorDataset<detail::TensorOf<First>, detail::TensorOf<Rest>...>;

}  // namespace sinter::data
