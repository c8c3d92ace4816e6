#pragma once

#include "sinter/host/readers.hpp"
#include "sinter/stages/attention.hpp"

// The loops of attention over rows of scores, which are in cache and padded to whole blocks.

// For a lambda in a loop, which must be compiled for that loop's instruction set.
#define SINTER_INLINED __attribute__((always_inline))

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::attending {

/// The elements that each loop takes at once.
inline constexpr int score_lanes = 32;
/// The same for rows of queries, values and their sums, which are often narrower.
inline constexpr int row_lanes = 16;

/// Rows whose length is a multiple of the lanes. All arrays of one call have this layout.
struct Rows {
  Index count;
  Index length;
  Index pitch;
};

/// Weights may grow to e to this power before a row is rescaled, which then seldom happens after its first keys.
inline constexpr int score_headroom = 4;

/// The softmax of one query over the keys so far.
template <class R>
struct RunningSoftmax {
  /// A score that the weights are relative to. None so far is more than `score_headroom` above it.
  R largest;
  R total;
};

/// What is taken from the scores of a row. One that sees no key has only scores of minus infinity.
template <class R>
SINTER_HOST_FN R shift_for(R largest) {
  return math::select(largest == math::lowest<R>(), R(0), largest);
}

/// Where a row of scores stands, for the user's functor. The padding repeats the last key.
struct ScorePositions {
  Index query;
  Index first_key;
  int last_column;
};

inline namespace SINTER_HOST_LOOPS {

/// Calls `visit(lane)` in vectors.
template <int Lanes = score_lanes, class Visit>
SINTER_HOST_FN void for_lanes(const Visit& visit) {
  SINTER_SIMD_LOOP
  SINTER_UNROLL_VECTORS(4)
  for (int lane = 0; lane < Lanes; ++lane) visit(lane);
}

/// Calls `visit` with the offset of each element, in vectors.
template <int Lanes = score_lanes, class Visit>
SINTER_HOST_FN void for_each_element(const Rows& rows, const Visit& visit) {
  for (Index row = 0; row < rows.count; ++row) {
    for (Index first = row * rows.pitch, end = first + rows.length; first < end; first += Lanes)
      for_lanes<Lanes>([&](int lane) SINTER_INLINED { visit(first + lane); });
  }
}

/// Merges the lanes in pairs, in vectors as long as there are enough.
template <class R, int Lanes, class Merge>
SINTER_HOST_FN R merge_lanes(const R (&lanes)[Lanes], const Merge& merge) {
  if constexpr (Lanes == 1) {
    return lanes[0];
  } else {
    R halves[Lanes / 2];
    SINTER_SIMD_LOOP
    for (int lane = 0; lane < Lanes / 2; ++lane) halves[lane] = merge(lanes[lane + Lanes / 2], lanes[lane]);
    return merge_lanes(halves, merge);
  }
}

template <class R, int Lanes>
SINTER_HOST_FN R total_of(const R (&lanes)[Lanes]) {
  return merge_lanes(lanes, [](R a, R b) SINTER_INLINED { return a + b; });
}

/// Calls `use(lane, e^(score - shift))` for a block of scores, none far above the shift. As one function of an element,
/// its long chain of steps would fill the processor's queues and leave it idle half the time. So each step is taken for
/// the whole block.
template <class Use>
SINTER_HOST_FN void decay_block(const float* scores, float shift, const Use& use) {
  using math::branch_free::log2_e;
  using math::branch_free::power_of_two;
  constexpr float rounder = math::branch_free::rounder<float, math::branch_free::exponent_bias<float>>;
  // This rounds to the exponent of 0. As a plain constant, g++ would compare and select where one instruction does.
  const float lowest = math::opaque_zero<float>() - 88;
  float fractions[score_lanes];
  float scales[score_lanes];
  float powers[score_lanes];
  for_lanes([&](int lane) SINTER_INLINED {
    const float x = scores[lane] - shift;
    fractions[lane] = (lowest > x ? lowest : x) * log2_e<float>;
  });
  for_lanes([&](int lane) SINTER_INLINED { scales[lane] = fractions[lane] + rounder; });
  for_lanes([&](int lane) SINTER_INLINED { fractions[lane] -= scales[lane] - rounder; });
  // 2^f for |f| <= 1/2, within 1e-7.
  for_lanes([&](int lane) SINTER_INLINED {
    const float f = fractions[lane];
    const float square = f * f;
    const float upper = (f * 0.0013271541F + 0.00967136F) * square + (f * 0.055507064F + 0.24022245F);
    powers[lane] = upper * square + (f * 0.693147F + 1);
  });
  for_lanes([&](int lane) SINTER_INLINED { use(lane, powers[lane] * power_of_two(scales[lane])); });
}

template <class Use>
SINTER_HOST_FN void decay_block(const double* scores, double shift, const Use& use) {
  for_lanes([&](int lane) SINTER_INLINED { use(lane, math::decay(scores[lane] - shift)); });
}

/// An offset of minus infinity hides a score, whatever that is. Any other is added, if `adds`.
template <class R>
struct ApplyOffsets {
  SINTER_HOST_FN static void run(Rows rows, R* scores, const R* offsets, bool adds) {
    const R hidden = math::lowest<R>();
    const R factor = adds ? 1 : 0;
    for_each_element(rows, [=](Index i) SINTER_INLINED {
      scores[i] = math::select(offsets[i] == hidden, hidden, scores[i] + factor * offsets[i]);
    });
  }
};

template <class R>
struct Drop {
  SINTER_HOST_FN static void run(Rows rows, R* values, const std::uint32_t* words, KeptByDropout is_kept, R scale) {
    for_each_element(
        rows, [=](Index i) SINTER_INLINED { values[i] = math::select(is_kept(words[i]), values[i] * scale, R(0)); });
  }
};

/// Applies the user's functor to one row. With a Slope, it also multiplies the gradients by its derivative.
template <class R, class Functor, class Slope>
struct ApplyFunctor {
  SINTER_HOST_FN static void run(const void* erased, Index length, ScorePositions at, R* scores,
                                 [[maybe_unused]] R* slopes) {
    const Functor functor = *static_cast<const Functor*>(erased);
    for (int first = 0; first < length; first += score_lanes) {
      SINTER_SIMD_LOOP
      for (int lane = 0; lane < score_lanes; ++lane) {
        const int column = first + lane;
        const Index key = at.first_key + (column < at.last_column ? column : at.last_column);
        const R score = math::sealed(scores[column]);
        if constexpr (!std::is_void_v<Slope>) slopes[column] = Slope::of(functor, score, at.query, key);
        scores[column] = math::sealed(static_cast<R>(functor(score, at.query, key)));
      }
    }
  }
};

/// Turns scores into weights relative to each row's largest score so far, and gives the factor by which that shrinks
/// the row's earlier weights.
template <class R>
struct WeighScores {
  SINTER_HOST_FN static void run(Rows rows, R* scores, RunningSoftmax<R>* states, R* corrections) {
    for (Index row = 0; row < rows.count; ++row) {
      const R before = states[row].largest;
      const R largest = largest_of(scores + row * rows.pitch, rows.length, before);
      corrections[row] = 1;
      if (!(largest - before > score_headroom)) continue;
      states[row].largest = largest;
      if (before != math::lowest<R>()) corrections[row] = math::decay(before - largest);
    }
    for (Index row = 0; row < rows.count; ++row, scores += rows.pitch) {
      const R shift = shift_for(states[row].largest);
      R totals[score_lanes];
      // For a plain zero, g++ would call on a slow `rep stos`.
      for_lanes([&](int lane) SINTER_INLINED { totals[lane] = math::opaque_zero<R>(); });
      for (Index first = 0; first < rows.length; first += score_lanes)
        decay_block(scores + first, shift,
                    [&](int lane, R weight) SINTER_INLINED { totals[lane] += scores[first + lane] = weight; });
      states[row].total = states[row].total * corrections[row] + total_of(totals);
    }
  }

 private:
  /// It passes over NaN, which then reaches the total.
  SINTER_HOST_FN static R largest_of(const R* scores, Index length, R largest) {
    const auto larger_number = [](R x, R peak) SINTER_INLINED { return x > peak ? x : peak; };
    R peaks[score_lanes];
    for_lanes([&](int lane) SINTER_INLINED { peaks[lane] = largest; });
    for (Index first = 0; first < length; first += score_lanes)
      for_lanes([&](int lane) SINTER_INLINED { peaks[lane] = larger_number(scores[first + lane], peaks[lane]); });
    return merge_lanes(peaks, larger_number);
  }
};

/// Multiplies each row by a factor of its own.
template <class R>
struct ScaleRows {
  SINTER_HOST_FN static void run(Rows rows, R* values, const R* factors) {
    for (Index row = 0; row < rows.count; ++row, values += rows.pitch) {
      const R factor = factors[row];
      if (factor != 1)
        for_each_element<row_lanes>({1, rows.length, 0}, [=](Index i) SINTER_INLINED { values[i] *= factor; });
    }
  }
};

/// Turns scores into weights, and the gradients of the weights into those of the scores. `slopes` may be null.
template <class R>
struct WeighGradients {
  SINTER_HOST_FN static void run(Rows rows, R* scores, R* gradients, const R* slopes,
                                 const RowStatistics<R>* statistics) {
    for (Index row = 0; row < rows.count; ++row) {
      const RowStatistics<R> own = statistics[row];
      R* const weights = scores + row * rows.pitch;
      R* const of_scores = gradients + row * rows.pitch;
      for (Index first = 0; first < rows.length; first += score_lanes) {
        decay_block(weights + first, own.largest, [&](int lane, R power) SINTER_INLINED {
          const R weight = weights[first + lane] = power * own.inverse_total;
          of_scores[first + lane] = math::select(weight == 0, R(0), weight * (of_scores[first + lane] - own.delta));
        });
      }
    }
    if (slopes == nullptr) return;
    for_each_element(rows, [=](Index i) SINTER_INLINED {
      gradients[i] = math::select(scores[i] == 0, R(0), gradients[i] * slopes[i]);
    });
  }
};

/// Gives each row's delta: the dot product of two rows, whose padding is zero.
template <class R>
struct FindDeltas {
  SINTER_HOST_FN static void run(Rows rows, const R* results, const R* gradients, RowStatistics<R>* statistics) {
    for (Index row = 0; row < rows.count; ++row, results += rows.pitch, gradients += rows.pitch) {
      R sums[row_lanes] = {};
      for (Index first = 0; first < rows.length; first += row_lanes)
        for_lanes<row_lanes>([&](int lane)
                                 SINTER_INLINED { sums[lane] += results[first + lane] * gradients[first + lane]; });
      statistics[row].delta = total_of(sums);
    }
  }
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::attending
SINTER_STRICT_FLOAT_END

#undef SINTER_INLINED
