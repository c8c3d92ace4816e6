#pragma once

// Schedules of the learning rate. Each is a factor that depends on the step alone, so it has no state to save, and a
// product of two is a schedule too. Before step 0 each keeps its first value.

#include "sinter/core/errors.hpp"
#include "sinter/core/math.hpp"
#include "sinter/core/text.hpp"
#include "sinter/optim/check_option.hpp"

namespace sinter {
namespace detail {

/// The share of `length` steps that is done, from 0 to 1.
inline double progress(const char* schedule, Index step, Index length) {
  if (length < 0) fail<ValueError>({schedule, ": length cannot be negative: ", length});
  if (step < 0) return 0;
  return step >= length ? 1 : static_cast<double>(step) / static_cast<double>(length);
}

/// Exactly `from` at 0 and `to` at 1.
inline double between(double from, double to, double share) { return from * (1 - share) + to * share; }

}  // namespace detail

namespace optim {

/// Rises in a line from `start` to 1 at step `length`, and stays there.
inline double warmup(Index step, Index length, double start = 0) {
  detail::check_option("warmup", "start", start);
  return detail::between(start, 1, detail::progress("warmup", step, length));
}

/// Falls in a line from 1 to `end` at step `length`, and stays there.
inline double linear_decay(Index step, Index length, double end = 0) {
  detail::check_option("linear_decay", "end", end);
  return detail::between(1, end, detail::progress("linear_decay", step, length));
}

/// Falls along half a cosine from 1 to `end` at step `length`, and stays there.
inline double cosine_decay(Index step, Index length, double end = 0) {
  constexpr double pi = 3.141592653589793;
  detail::check_option("cosine_decay", "end", end);
  return detail::between(1, end, (1 - detail::math::cos(pi * detail::progress("cosine_decay", step, length))) / 2);
}

/// Starts at 1, and is multiplied by `gamma` after every `period` steps.
inline double step_decay(Index step, Index period, double gamma = 0.1) {
  detail::check_option("step_decay", "gamma", gamma);
  if (period < 1) detail::fail<ValueError>({"step_decay: period must be at least 1, not ", period});
  const Index periods = step < 0 ? 0 : step / period;
  return detail::math::pow(gamma, static_cast<double>(periods));
}

}  // namespace optim
}  // namespace sinter
