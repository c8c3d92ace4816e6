#pragma once

// Work on a whole list of tensors at once, as an optimizer needs: a launch for each tensor would cost more than the
// work.

#include <span>

#include "sinter/core/element.hpp"
#include "sinter/lower/operand.hpp"

namespace sinter::detail {

/// One tensor of a list. Its arrays are contiguous, in the device's memory, and may be empty.
struct ListEntry {
  void* values;
  /// Apart from the values, or the same array.
  const void* gradients;
  Index count;
  /// `Rule::states` arrays of the computed type, `state_stride(count)` elements apart and aligned to 16 bytes.
  void* state;
  /// Where not null, counts the updates of this tensor.
  Index* steps;
};

using List = std::span<const ListEntry>;

SINTER_FN constexpr Index state_stride(Index count) { return (count + 15) / 16 * 16; }

/// What `ListStages::norm` writes.
struct ListNorm {
  double norm;
  double sum_of_squares;
};

/// What `ListStages::norm` adds up. With `faults`, each square is taken zero times, which leaves 0 for a finite element
/// however large, and NaN for any other.
enum class Measure { faults, squares };

SINTER_FN constexpr int weight_of(Measure measure) { return measure == Measure::squares ? 1 : 0; }

/// Each back end specialises it, for tensors of element type T. The caller has touched every storage.
///
///   template <class T, class Rule, class Given>
///   void update(Device, List, const Rule&, const Given* given, const double* veto = nullptr)
///       For each tensor, `rule.at<Computed<T>>(*given, ++*steps)` gives a functor, which is called for each element
///       with `(value&, gradient, state[])`. A veto that is NaN cancels all of that. The three are read on the device,
///       so a graph sees them change.
///   template <class T> void norm(Device, List, ListNorm* result, bool adds, Measure = Measure::squares)
///       The norm of all the gradients, and with `adds` of those already in the result.
template <class Device>
struct ListStages : Runtime<Device> {};

}  // namespace sinter::detail
