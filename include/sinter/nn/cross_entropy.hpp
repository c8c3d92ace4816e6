#pragma once

#include <utility>

#include "sinter/autograd/recorder.hpp"
#include "sinter/nn/losses.hpp"
#include "sinter/ops/rows.hpp"
#include "sinter/ops/selection.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

struct CrossEntropyOptions {
  Index ignore_index = -100;
};

template <int Axis = last_axis>
struct PickLabel : Gather<Axis, true> {
  static constexpr const char* name = "cross_entropy";
  static constexpr bool counts_from_end = false;
};

/// Cross entropy on logits [..., classes] and labels [..., 1], and its rule. It computes in the type C.
template <class C, class Label, class Device>
struct CrossEntropy {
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

  /// Runs the forward pass into the result: the mean, whose count of labels goes to `divisor`, or each loss.
  template <bool Reduces, class T, class Logit>
  void forward(Evaluation<Device>& evaluation, const Operand& logits, Operand result) const {
    const Wide<Label, Device> classes(labels, evaluation.device());
    Operand target = log_probabilities;
    run(evaluation, {&target, 1}, unrounded(sinter::log_softmax(evaluation.template wide<Logit>(logits))));
    const auto picked = gather(PickLabel<>{}, evaluation.template wide<C>(log_probabilities),
                               map_nodes<Index>(UsableLabel{ignored}, classes));
    if constexpr (Reduces) {
      reduce_to<SumOfPairs<C>, T, C>(evaluation, {result, divisor.tensor},
                                     map_nodes<Pack<C, C>>(CountedLoss{{ignored}}, picked, classes), MeanAndCount{});
    } else {
      run(evaluation, {&result, 1}, map_nodes<T>(Loss{ignored}, picked, classes));
    }
  }

  void operator()(Backward<C, Device> pass, Gradient gradient) const {
    Evaluation<Device>& evaluation = pass.evaluation;
    if (divisor.is_uniform) evaluation.reshape(gradient.tensor, gradient.shape().dims(), labels.shape.dims());
    const auto class_numbers = positions(Shape<1>{{of_logits->shape[last_axis]}}, Shape<1>{{1}}, evaluation.device());
    pass.add(pass.accumulate_in(*of_logits),
             map_nodes<C>(Slope{ignored}, pass.elements(gradient), pass.elements(divisor), pass.wide(log_probabilities),
                          evaluation.template wide<Label>(labels), class_numbers));
  }

  History<Device>* of_logits;
  Operand log_probabilities;
  Operand labels;
  Index ignored;
  /// How many labels count, for a mean; otherwise uniformly 1.
  Gradient divisor;
};

/// Writes the mean loss, or each one, to `result`, and returns its entry, which is null where the logits have none.
template <bool Reduces, bool IsTracked, class T, class Logit, class Label, class Device>
[[gnu::noinline]] Ref<History<Device>> run_cross_entropy(Device device, const TrackedOperand<Device>& logits,
                                                         Operand labels, Index ignored, Operand result) {
  const int label_rank = logits.rank - 1;
  const FullShape label_shape = labels.shape;
  insert_axes(labels, 1U << last_axis);
  if (!Reduces) insert_axes(result, 1U << last_axis);
  Evaluation<Device> evaluation(device);
  const CrossEntropy<Computed<T>, Label, Device> loss{
      logits.history,
      evaluation.temporary(logits.operand.shape, sizeof(Computed<T>)),
      labels,
      ignored,
      {evaluation.temporary(single_element, sizeof(Computed<T>)), 1, !Reduces}};
  loss.template forward<Reduces, T, Logit>(evaluation, logits.operand, result);
  History<Device>* entry = nullptr;
  Recording<Device> recording(device);
  if constexpr (IsTracked) {
    entry = recording.new_entry(label_shape.dims(Reduces ? 0 : label_rank), {logits.history});
    if (entry == nullptr) return {};
    entry->save(labels.storage, "cross_entropy", label_shape.dims(label_rank));
    entry->save(loss.log_probabilities.storage);
    entry->save(loss.divisor.tensor.storage);
    entry->set_rule(loss);
  }
  return Ref(entry);
}

template <bool Reduces, class X, class L>
auto fused_cross_entropy(const X& logits, const L& labels, Index ignored) {
  using T = ValueOf<X>;
  using Device = DeviceOf<X>;
  const Device device = logits.device();
  const auto scores = eval_unrounded(logits);
  const auto classes = sinter::eval(sinter::detach(labels));
  const NodeOf<decltype(scores)> stored = scores;
  History<Device>* history = nullptr;
  if constexpr (Tracked<X>) history = stored.history;
  Shape<Reduces ? 0 : L::rank> shape;
  if constexpr (!Reduces) shape = labels.shape();
  Tensor value = allocate<T>("cross_entropy", shape, device);
  const Ref<History<Device>> entry = run_cross_entropy<Reduces, Tracked<X>, T, ValueOf<decltype(scores)>, ValueOf<L>>(
      device, {operand_of(stored), X::rank, history}, operand_of(as_node(classes)), ignored, operand_of(value));
  if constexpr (Tracked<X> || Tracked<L>) {
    return VariableOf<decltype(value)>(value, entry.get());
  } else {
    return value;
  }
}

/// The same loss from other operations, whose derivatives are known to any order.
template <bool Reduces, class X, class L>
auto composed_cross_entropy(const X& logits, const L& labels, Index ignored) {
  const Tensor classes = sinter::cast<Index>(sinter::detach(labels));
  const auto counts = classes != ignored;
  const auto picked = gather(PickLabel<X::rank - 1>{}, sinter::log_softmax(logits),
                             sinter::unsqueeze<-1>(sinter::where(counts, classes, 0)));
  const auto losses = sinter::where(counts, -sinter::squeeze<-1>(picked), 0);
  if constexpr (Reduces) {
    return sinter::eval(
        map_nodes<ValueOf<X>>(Divide{}, sinter::sum(losses), sinter::cast<Computed<ValueOf<X>>>(sinter::sum(counts))));
  } else {
    return sinter::eval(losses);
  }
}

[[gnu::noinline]] inline void check_labels(Dims logits, Dims labels) {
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
  require_real<ValueOf<X>>();
  static_assert(Integer<ValueOf<L>>, "sinter: labels are class numbers; convert them with cast<int64_t>(x)");
  static_assert(L::rank + 1 == X::rank,
                "sinter: cross_entropy takes logits [..., classes] and labels [...]; use squeeze");
  common_device("cross_entropy", logits.device(), labels.device());
  check_labels(logits.shape().dims(), labels.shape().dims());

  if constexpr (Perturbed<X>) {
    return composed_cross_entropy<Reduces>(logits, labels, options.ignore_index);
  } else {
    return fused_cross_entropy<Reduces>(logits, labels, options.ignore_index);
  }
}

template <detail::TensorLike X, detail::TensorLike L, std::same_as<detail::LossReduction<false>> Unreduced>
auto cross_entropy(const X& logits, const L& labels, Unreduced reduction) {
  return sinter::cross_entropy(logits, labels, {}, reduction);
}

}  // namespace sinter
SINTER_STRICT_FLOAT_END
