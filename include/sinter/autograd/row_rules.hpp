#pragma once

#include <type_traits>
#include <utility>

#include "sinter/autograd/recording.hpp"
#include "sinter/ops/rows.hpp"

// The derivatives of the named row operations. Each is one row stage.

namespace sinter::detail {

/// Of softmax or, with IsLog, of log_softmax. Either needs only its result y.
template <bool IsLog, class T, class Device>
struct SoftmaxRule {
  void operator()(const Gradient<T, Device>& gradient) const {
    const auto g = elements(gradient);
    if constexpr (IsLog) {
      add_to(detail::open(*input), g - sinter::exp(y) * sinter::sum<-1>(g, keepdims));
    } else {
      add_to(detail::open(*input), y * (g - sinter::sum<-1>(g * y, keepdims)));
    }
  }

  History<T, Device>* input;
  Wide<T, Device> y;
};

template <bool IsLog, class T, int Rank, class Device>
HistoryRef<T, Device> softmax_entry(const char* operation, const HistoryRef<T, Device>& input,
                                    const Tensor<T, Rank, Device>& y) {
  HistoryRef<T, Device> entry = new_entry<T>(y.shape().dims(), y.device(), input);
  if (entry) set_rule(*entry, SoftmaxRule<IsLog, T, Device>{input.get(), save(*entry, operation, y)});
  return entry;
}

/// Gives the gradient of x, and the terms that add up to that of the weight. With h = g * weight, `offset` is the mean
/// of h where the norm centres, and `tilt` the mean of h * centred.
struct NormPullback {
  static constexpr const char* name = "norm_pullback";
  template <class T>
  SINTER_FN Pack<T, T> operator()(T centred, T inverse_deviation, T g, T weight, T offset, T tilt, T previous) const {
    const T normalised = centred * inverse_deviation;
    const T slope = (g * weight - offset - normalised * (tilt * inverse_deviation)) * inverse_deviation;
    return pack(slope + previous, g * normalised);
  }
};

/// Of layer_norm or, without Centres, of rms_norm. It takes the statistics again, as it has each row at hand anyway.
template <bool Centres, class T, class Device>
struct NormRule {
  void operator()(const Gradient<T, Device>& gradient) const {
    if (inputs[0] != nullptr || inputs[1] != nullptr) {
      const Wide<T, Device> terms = room_for<T>(x.shape(), x.device());
      const Opened<T, Device> opened =
          inputs[0] != nullptr ? detail::open(*inputs[0]) : open_temporary<T>(x.shape(), x.device());
      assign_together(pullback(elements(gradient), elements(opened.previous)), opened.target, terms);
      give(inputs[1], {terms});
    }
    give(inputs[2], gradient);
  }

  template <class G>
  auto pullback(const G& g, const G& previous) const {
    const auto over = [&](const auto& centred, const auto& offset) {
      const InverseDeviation<Computed<T>> inverse{static_cast<Computed<T>>(eps)};
      return map_nodes<Pack<T, T>>(NormPullback{}, as_node(centred),
                                   map_nodes<T>(inverse, row_mean(sinter::square(centred))), g, leaf(weight), offset,
                                   row_mean(g * weight * centred), previous);
    };
    if constexpr (Centres) {
      return over(x - row_mean(x), row_mean(g * weight));
    } else {
      return over(x, Constant<T>{});
    }
  }

  template <class X>
  static auto row_mean(const X& values) {
    return sinter::mean<-1>(values, keepdims);
  }

  /// x, the weight and the bias.
  History<T, Device>* inputs[3];
  Wide<T, Device> x;
  Wide<T, Device> weight;
  double eps;
};

template <>
struct Derivative<Kind::row> {
  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    if constexpr (N::arity == 1) {
      auto [x, input] = recording.record(at<0>(node.children));
      const auto y = value_of(with_children(node, std::move(x)));
      return recorded(leaf(y), softmax_entry<NodeWith<N, LogSoftmax>>(N::op_type::name, input, y));
    } else {
      const auto x = recording.store(at<0>(node.children));
      const auto weight = recording.store(at<1>(node.children));
      if constexpr (NodeWith<N, LayerNorm>) {
        auto [bias, bias_history] = recording.record(at<2>(node.children));
        return recorded(with_children(node, leaf(x.value()), leaf(weight.value()), std::move(bias)),
                        norm_entry(node.op, x, weight, bias_history));
      } else {
        return recorded(with_children(node, leaf(x.value()), leaf(weight.value())), norm_entry(node.op, x, weight, {}));
      }
    }
  }

 private:
  template <class Op, class T, int Rank, class Device>
  static HistoryRef<T, Device> norm_entry(Op op, const Variable<T, Rank, Device>& x,
                                          const Variable<T, 1, Device>& weight,
                                          const std::type_identity_t<HistoryRef<T, Device>>& bias) {
    HistoryRef<T, Device> entry = new_entry<T>(x.shape().dims(), x.device(), x.history(), weight.history(), bias);
    if (!entry) return entry;
    set_rule(*entry,
             NormRule<std::same_as<Op, LayerNorm>, T, Device>{{x.history().get(), weight.history().get(), bias.get()},
                                                              save(*entry, Op::name, x.value()),
                                                              save(*entry, Op::name, weight.value()),
                                                              op.eps});
    return entry;
  }
};

}  // namespace sinter::detail
