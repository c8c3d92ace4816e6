#pragma once

// Loss scaling for float16. The scale, and whether a step is taken, are decided on the device, so nothing here waits
// and a captured step scales as a plain one does.

#include <cstddef>
#include <cstdint>

#include "sinter/autograd/variable.hpp"
#include "sinter/optim/optimizer.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter {
namespace detail {

struct GradScalerOptions {
  double init_scale = 65536;
  double growth_factor = 2;
  double backoff_factor = 0.5;
  Index growth_interval = 2000;
  bool enabled = true;
};

/// A scale is a normal float, as a loss that is scaled by 0 or infinity could never recover.
SINTER_FN bool is_usable_scale(double scale) {
  return math::isfinite(static_cast<float>(scale)) & (scale >= smallest_normal<float>);
}

[[gnu::noinline]] inline void check_scale(const char* option, double scale) {
  if (is_usable_scale(scale)) return;
  fail<ValueError>({"GradScaler: ", option, " must be a positive number that a float can hold, not ", scale});
}

[[gnu::noinline]] inline void check_scaler_options(const GradScalerOptions& options) {
  check_scale("init_scale", options.init_scale);
  if (!math::isfinite(options.growth_factor) || options.growth_factor <= 1)
    fail<ValueError>({"GradScaler: growth_factor must be finite and above 1, not ", options.growth_factor});
  if (!math::isfinite(options.backoff_factor) || options.backoff_factor <= 0 || options.backoff_factor >= 1)
    fail<ValueError>({"GradScaler: backoff_factor must be between 0 and 1, not ", options.backoff_factor});
  if (options.growth_interval < 1)
    fail<ValueError>({"GradScaler: growth_interval must be at least 1, not ", options.growth_interval});
  if (*current_capture != 0)
    fail<ValueError>({"capture: the body makes a GradScaler, so every replay would reset it. Make it beforehand"});
}

/// Gives the next scale, and the next count of steps in a row without an overflow.
struct NextScale {
  static constexpr const char* name = "update the scale";

  SINTER_FN Pack<double, Index> operator()(double scale, Index good_steps, double overflow) const {
    const bool overflowed = math::isnan(overflow);
    const bool grows = good_steps >= growth_interval - 1;
    const double factor = math::select(overflowed, backoff_factor, math::select(grows, growth_factor, 1.0));
    const double next = static_cast<float>(scale * factor);
    return pack(math::select(is_usable_scale(next), next, scale),
                math::select(overflowed | grows, Index{-1}, good_steps) + 1);
  }

  double growth_factor;
  double backoff_factor;
  Index growth_interval;
};

/// The optimizers whose gradients have been unscaled since the last update of the scale.
class UnscaledOptimizers : public Counted {
 public:
  struct Record : Counted {
    /// The optimizer's first bucket, whose header says whether its gradients overflowed.
    Ref<ParameterBucket> leader;
    /// The capture that unscaled, or 0.
    std::uint32_t capture = 0;
    bool has_stepped = false;
  };

  /// What an earlier capture stepped, or failed in, is over.
  Record* find(const Optimizer& optimizer) {
    for (Record* record : records) {
      if (record->leader.get() != &optimizer.state().leader()) continue;
      if (record->capture == 0 || record->capture == *current_capture) return record;
      const bool is_split = !record->has_stepped;
      forget([record](const Record& other) { return &other == record; });
      if (!is_split) return nullptr;
      fail<ValueError>(
          {"GradScaler: a capture has unscaled for this optimizer, but not stepped. Capture both or neither"});
    }
    return nullptr;
  }

  /// Ends a round. A graph that steps without updating has a round at each replay, so its records stay.
  void finish_round() {
    forget([](const Record& record) { return record.capture == 0 || record.capture == *current_capture; });
  }

  /// `scale` holds a double, on the device of this ordinal.
  [[gnu::noinline]] void unscale(const Optimizer& optimizer, Storage& scale, int ordinal) {
    if (const Record* earlier = find(optimizer)) refuse_repeat(earlier->has_stepped ? "step" : "unscale");
    const Optimizer::State& state = optimizer.state();
    for (const ParameterBucket* bucket : state.buckets) check_bucket(*bucket, ordinal);
    for (ParameterBucket* bucket : state.buckets) bucket->shrink_gradients(scale, {.clips = false, .max_norm = 0});
    measure_gradients(state.buckets, *state.leader().state, offsetof(StateHeader, overflow), Measure::faults);
    Record& record = records.add(new Record);
    record.leader = Ref(&state.leader());
    record.capture = *current_capture;
  }

  [[gnu::noinline]] void step(const Optimizer& optimizer, Storage& scale, int ordinal) {
    optimizer.require_gradients();
    if (find(optimizer) == nullptr) unscale(optimizer, scale, ordinal);
    Record& record = *find(optimizer);
    if (record.has_stepped) refuse_repeat("step");
    optimizer.step_unless_overflowed(true);
    record.has_stepped = true;
  }

  RefList<Record> records;

 private:
  template <class Condition>
  void forget(Condition is_over) {
    RefList<Record> kept;
    for (Record* record : records) {
      if (!is_over(*record)) kept.add(record);
    }
    records.clear();
    for (Record* record : kept) records.add(record);
  }

  [[noreturn]] static void refuse_repeat(const char* operation) {
    fail<ValueError>({"GradScaler: ", operation, " has been called for this optimizer since the last update(). ",
                      "Call unscale, if at all, then step and update, once each"});
  }

  static void check_bucket(const ParameterBucket& bucket, int ordinal) {
    if (bucket.ordinal != ordinal) {
      fail<ValueError>({"GradScaler: the parameter '", bucket.members[0]->name, "' is not on the scaler's device. ",
                        "Make the scaler with the device of the model"});
    }
    if (bucket.element != element_name<float16>()) return;
    for (const ParameterBucket::Member* member : bucket.members) {
      if (bucket.is_frozen(*member)) continue;
      fail<ValueError>({"GradScaler: the parameter '", member->name, "' is float16, whose gradient would underflow ",
                        "when it is unscaled. Keep parameters in float, and cast the model's input to float16"});
    }
  }
};

}  // namespace detail

namespace optim {

/// Multiplies a loss by a scale that keeps small gradients from vanishing in float16. It skips a step whose gradients
/// overflow, and then lowers the scale. It is a shared handle.
template <class Device = Host>
class GradScaler {
 public:
  explicit GradScaler(Device device = {}, detail::GradScalerOptions options = {}) : options_(options) {
    detail::check_scaler_options(options);
    scale_ = scalar<double>(static_cast<float>(options.init_scale), device);
    good_steps_ = scalar<Index>(0, device);
  }

  // Moving copies too, so that no handle is ever empty.
  GradScaler(const GradScaler&) = default;
  GradScaler& operator=(const GradScaler&) = default;
  ~GradScaler() = default;

  /// The loss times the scale, as a Variable. That of a 16-bit loss is float.
  template <detail::TensorLike X>
  auto scale(const X& loss) const {
    static_assert(detail::Tracked<X>, "sinter: GradScaler scales a loss with a history; call the model on track(x)");
    using C = detail::Computed<detail::ValueOf<X>>;
    const auto wide = sinter::cast<C>(loss);
    return options_.enabled ? sinter::eval(wide * sinter::cast<C>(scale_)) : sinter::eval(wide);
  }

  /// Divides the gradients by the scale, and notes whether all are finite. Only clipping needs it before `step`.
  void unscale(const detail::Optimizer& optimizer) const {
    if (options_.enabled) unscaled_->unscale(optimizer, *scale_.storage(), detail::ordinal_of(scale_.device()));
  }

  /// Unscales, unless that is done, and takes the optimizer's step if all gradients are finite.
  void step(const detail::Optimizer& optimizer) const {
    if (!options_.enabled) return optimizer.step();
    unscaled_->step(optimizer, *scale_.storage(), detail::ordinal_of(scale_.device()));
  }

  /// Lowers the scale if any optimizer's gradients overflowed, and raises it after `growth_interval` steps without.
  void update() const {
    if (!options_.enabled) return;
    auto& records = unscaled_->records;
    if (records.empty()) detail::fail<ValueError>({"GradScaler: call step(optimizer) before each update()"});
    Number overflow = overflow_of(*records[0]->leader);
    for (int i = 1; i < records.size(); ++i) overflow = sinter::eval(overflow + overflow_of(*records[i]->leader));
    const detail::NextScale next{options_.growth_factor, options_.backoff_factor, options_.growth_interval};
    detail::Evaluation<Device> evaluation(scale_.device());
    detail::Operand targets[] = {detail::operand_of(scale_), detail::operand_of(good_steps_)};
    detail::run(evaluation, {targets, 2},
                detail::map_nodes<detail::Pack<double, Index>>(
                    next, evaluation.template wide<double>(targets[0]), evaluation.template wide<Index>(targets[1]),
                    evaluation.template wide<double>(detail::operand_of(overflow))));
    for (const detail::Operand& target : targets) target.storage->count_write();
    unscaled_->finish_round();
  }

  /// Waits for the device. It is 1 unless the scaler is enabled.
  double get_scale() const { return options_.enabled ? scale_.item() : 1; }

  /// For the library.
  const Tensor<double, 0, Device>& stored_scale() const { return scale_; }
  const Tensor<Index, 0, Device>& good_steps() const { return good_steps_; }

 private:
  using Number = Tensor<double, 0, Device>;

  /// 0, or NaN where a gradient of this bucket's optimizer is not finite.
  Number overflow_of(const detail::ParameterBucket& leader) const {
    return {
        leader.state, &static_cast<detail::StateHeader*>(leader.state->data)->overflow.norm, {}, {}, scale_.device()};
  }

  detail::GradScalerOptions options_;
  /// It holds a float's value, as PyTorch's does.
  Number scale_;
  Tensor<Index, 0, Device> good_steps_;
  detail::Ref<detail::UnscaledOptimizers> unscaled_{new detail::UnscaledOptimizers};
};

}  // namespace optim
}  // namespace sinter
SINTER_STRICT_FLOAT_END
