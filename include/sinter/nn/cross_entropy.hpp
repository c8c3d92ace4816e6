#pragma once

#include <utility>

#include "sinter/autograd/recorder.hpp"
#include "sinter/nn/losses.hpp"

namespace sinter {
namespace detail {

struct CrossEntropyOptions {
  Index ignore_index = -100;
};

struct PickLabel : Gather<last_axis, true> {
  static constexpr const char* name = "cross_entropy";
  static constexpr bool counts_from_end = false;
};

/// Cross entropy on log-probabilities [..., classes] and labels [..., 1].
template <class T, class Label, class Device>
struct CrossEntropy {
  using C = Computed<T>;

  struct UsableLabel {
    static constexpr const char* name = "label";
    Index ignored;
    SINTER_FN Index operator()(Label label) const { return math::select(label == ignored, Index{0}, Index{label}); }
  };
  struct Loss {
    static constexpr const char* name = "cross_entropy";
    Index ignored;
    SINTER_FN C operator()(C picked, Label label) const { return math::select(label == ignored, C(0), -picked); }
  };
  struct CountedLoss : Loss {
    SINTER_FN Pack<C, C> operator()(C picked, Label label) const {
      return pack(Loss::operator()(picked, label), math::select(label == this->ignored, C(0), C(1)));
    }
  };
  struct MeanAndCount {
    SINTER_FN Pack<C, C> operator()(Pack<C, C> sums) const { return pack(at<0>(sums) / at<1>(sums), at<1>(sums)); }
  };
  /// Of a logit, through the softmax.
  struct Slope {
    static constexpr const char* name = "cross_entropy_pullback";
    Index ignored;
    SINTER_FN C operator()(C g, C count, C log_probability, Label label, Index position) const {
      const C error = math::exp(log_probability) - math::select(position == label, C(1), C(0));
      return math::select(label == ignored, C(0), g / count * error);
    }
  };

  auto picked() const {
    return gather(PickLabel{}, log_probabilities, map_nodes<Index>(UsableLabel{ignored}, leaf(labels)));
  }

  Wide<T, Device> losses() {
    divisor = uniform_gradient<C>(1, widened({nullptr, 0}), labels.device());
    return map_nodes<T>(Loss{ignored}, picked(), leaf(labels));
  }

  Wide<T, Device> mean() {
    Wide<T, Device> result = room_for<T>(widened({nullptr, 0}), labels.device());
    divisor = {room_for<C>(result.shape(), labels.device())};
    reduce_to<SumOfPairs<C>>(into(result, divisor.tensor),
                             map_nodes<Pack<C, C>>(CountedLoss{{ignored}}, picked(), leaf(labels)), MeanAndCount{});
    return result;
  }

  void pass_back(History<T, Device>& logits, const Gradient<T, Device>& gradient) const {
    add_to(detail::open(logits),
           map_nodes<T>(Slope{ignored}, elements(gradient), elements(divisor), leaf(log_probabilities), leaf(labels),
                        positions(Shape<1>{{logits.shape[-1]}}, Shape<1>{{1}}, logits.device)));
  }

  Wide<T, Device> log_probabilities;
  Wide<Label, Device> labels;
  Index ignored;
  /// How many labels count, for a mean.
  Gradient<C, Device> divisor = {};
};

inline void check_labels(Dims logits, Dims labels) {
  bool fit = true;
  for (int axis = 0; axis < labels.rank; ++axis) fit &= labels.values[axis] == logits.values[axis];
  if (fit) return;
  fail<ShapeError>(
      {"cross_entropy: the labels must have the shape of the logits without the last axis, which holds "
       "the classes: logits ",
       logits, ", labels ", labels});
}

}  // namespace detail

/// The mean of -log(softmax(logits))[label] over the labels other than `ignore_index`, for logits of [..., classes] and
/// labels of [...], from 0 to classes - 1. It runs at once, and gives a Variable for tracked logits.
template <detail::TensorLike X, detail::TensorLike L, bool Reduces = true>
auto cross_entropy(const X& logits, const L& labels, detail::CrossEntropyOptions options = {},
                   detail::LossReduction<Reduces> /*unreduced*/ = {}) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  using T = ValueOf<X>;
  using Device = DeviceOf<X>;
  require_real<T>();
  static_assert(Integer<ValueOf<L>>, "sinter: labels are class numbers; convert them with cast<int64_t>(x)");
  static_assert(L::rank + 1 == X::rank,
                "sinter: cross_entropy takes logits [..., classes] and labels [...]; use squeeze");
  common_device("cross_entropy", logits, labels);
  check_labels(logits.shape().dims(), labels.shape().dims());

  const auto scores = sinter::eval(logits);
  const auto classes = sinter::eval(sinter::detach(labels));
  CrossEntropy<T, ValueOf<L>, Device> loss{sinter::log_softmax(widened(sinter::detach(scores))),
                                           widened(sinter::unsqueeze<-1>(classes)), options.ignore_index};
  auto value = [&] {
    if constexpr (Reduces) {
      return with_rank<0>(loss.mean());
    } else {
      return view(loss.losses(), Reshape{}, labels.shape());
    }
  }();
  if constexpr (Tracked<X>) {
    auto entry = new_entry<T>(value.shape().dims(), value.device(), scores.history());
    if (entry) {
      save(*entry, "cross_entropy", classes);
      set_rule(*entry, [loss, input = scores.history().get()](const Gradient<T, Device>& gradient) {
        loss.pass_back(
            *input, gradient.with(view(gradient.tensor, Reshape{}, Reduces ? gradient.shape() : loss.labels.shape())));
      });
    }
    return VariableOf<decltype(value)>(value, std::move(entry));
  } else if constexpr (Tracked<L>) {
    return sinter::track(value);
  } else {
    return value;
  }
}

template <detail::TensorLike X, detail::TensorLike L, std::same_as<detail::LossReduction<false>> Unreduced>
auto cross_entropy(const X& logits, const L& labels, Unreduced reduction) {
  return sinter::cross_entropy(logits, labels, {}, reduction);
}

}  // namespace sinter
