#pragma once

#include "sinter/core/math.hpp"
#include "sinter/core/small_vector.hpp"
#include "sinter/host/isa.hpp"
#include "sinter/host/recording.hpp"
#include "sinter/host/threads.hpp"
#include "sinter/lower/list_stage.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail {
namespace host {

/// A list is cut into pieces of this many elements, whatever the number of threads, so that results repeat.
inline constexpr Index list_piece = 16384;

struct ListPiece {
  const ListEntry* entry;
  Index first;
  Index count;
  /// What the work on it gave, where threads share the list.
  double result = 0;
};

inline List kept_entries(List list) {
  return {static_cast<const ListEntry*>(kept(list.data(), static_cast<Index>(list.size_bytes()))), list.size()};
}

/// Calls `work` for each piece and adds up what it returns, in order. Threads share a list that is worth it.
[[gnu::noinline]] inline double sum_over_pieces(List list, double (*work)(const void* job, ListPiece),
                                                const void* job) {
  Index elements = 0;
  for (const ListEntry& entry : list) elements += entry.count;
  const bool is_shared = elements >= 2 * list_piece && thread_count() > 1;
  SmallVector<ListPiece, 64> shared;
  double total = 0;
  for (const ListEntry& entry : list) {
    for (Index first = 0; first < entry.count; first += list_piece) {
      const ListPiece piece{&entry, first, smaller(list_piece, entry.count - first)};
      if (is_shared) shared.push_back(piece);
      if (!is_shared) total += work(job, piece);
    }
  }
  if (!is_shared) return total;
  parallel_for(shared.size(), [&](Index task) {
    ListPiece& piece = shared.begin()[task];
    piece.result = work(job, piece);
  });
  for (const ListPiece& piece : shared) total += piece.result;
  return total;
}

template <class Rule, class Given>
struct UpdateJob {
  Rule rule;
  Given given;
};

inline namespace SINTER_HOST_LOOPS {

template <class T, class Rule, class Given>
struct UpdateLoop {
  using C = Computed<T>;

  SINTER_HOST_FN static void run(const UpdateJob<Rule, Given>* job, const ListPiece* piece) {
    const ListEntry& entry = *piece->entry;
    const auto update = job->rule.template at<C>(job->given, entry.steps != nullptr ? *entry.steps : 0);
    const Arrays arrays{static_cast<T*>(entry.values), static_cast<const T*>(entry.gradients),
                        static_cast<C*>(entry.state), state_stride(entry.count)};
    const Index first = piece->first;
    const Index in_vectors = piece->count & ~Index{15};  // g++ -O2 vectorises only a loop that leaves no rest
    SINTER_SIMD_LOOP
    for (Index i = 0; i < in_vectors; ++i) element(update, arrays, first + i);
    for (Index i = in_vectors; i < piece->count; ++i) element(update, arrays, first + i);
  }

 private:
  struct Arrays {
    T* values;
    const T* gradients;
    C* state;
    Index stride;
  };

  template <class Update>
  SINTER_HOST_FN static void element(const Update& update, const Arrays& arrays, Index i) {
    static_assert(Rule::states <= 2);
    C value = arrays.values[i];
    C state[2] = {};
    if constexpr (Rule::states > 0) state[0] = arrays.state[i];
    if constexpr (Rule::states > 1) state[1] = arrays.state[arrays.stride + i];
    update(value, static_cast<C>(arrays.gradients[i]), state);
    arrays.values[i] = T(value);
    if constexpr (Rule::states > 0) arrays.state[i] = state[0];
    if constexpr (Rule::states > 1) arrays.state[arrays.stride + i] = state[1];
  }
};

template <class T>
struct SquaresLoop {
  using C = Computed<T>;

  SINTER_HOST_FN static void run(const ListPiece* piece, Measure measure, double* result) {
    const auto weight = static_cast<C>(weight_of(measure));
    constexpr int lanes = 32;
    const T* next = static_cast<const T*>(piece->entry->gradients) + piece->first;
    const T* end = next + piece->count;
    double total = 0;
    if (piece->count >= lanes) {
      C sums[lanes] = {};
      for (; end - next >= lanes; next += lanes) {
        SINTER_SIMD_LOOP
        for (int i = 0; i < lanes; ++i) sums[i] += weight * static_cast<C>(next[i]) * static_cast<C>(next[i]);
      }
      for (const C sum : sums) total += sum;
    }
    for (; next != end; ++next) total += weight * static_cast<C>(*next) * static_cast<C>(*next);
    *result = total;
  }
};

template <class T, class Rule, class Given>
double update_piece(const void* job, ListPiece piece) {
  best_clone<UpdateLoop<T, Rule, Given>, const UpdateJob<Rule, Given>*, const ListPiece*>()(
      static_cast<const UpdateJob<Rule, Given>*>(job), &piece);
  return 0;
}

template <class T>
double sum_squares_of_piece(const void* measure, ListPiece piece) {
  double sum = 0;
  best_clone<SquaresLoop<T>, const ListPiece*, Measure, double*>()(&piece, *static_cast<const Measure*>(measure), &sum);
  return sum;
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace host

template <class Rule, class Given>
bool needs_subnormals([[maybe_unused]] const Rule& rule, [[maybe_unused]] const Given& given) {
  if constexpr (requires { rule.needs_subnormals(given); }) return rule.needs_subnormals(given);
  return false;
}

template <>
struct ListStages<Host> {
  template <class T, class Rule, class Given>
  static void update(Host /*device*/, List list, const Rule& rule, const Given* given, const double* veto = nullptr) {
    host::submit([entries = host::kept_entries(list), rule, given, veto] {
      if (veto != nullptr && math::isnan(*veto)) return;
      for (const ListEntry& entry : entries) {
        if (entry.steps != nullptr) ++*entry.steps;
      }
      const FlushToZero flushing(!needs_subnormals(rule, *given));
      const host::UpdateJob<Rule, Given> job{rule, *given};
      host::sum_over_pieces(entries, &host::update_piece<T, Rule, Given>, &job);
    });
  }

  template <class T>
  static void norm(Host /*device*/, List list, ListNorm* result, bool adds, Measure measure = Measure::squares) {
    const FlushToZero flushing;
    host::submit([entries = host::kept_entries(list), result, adds, measure] {
      const double sum = host::sum_over_pieces(entries, &host::sum_squares_of_piece<T>, &measure);
      result->sum_of_squares = adds ? result->sum_of_squares + sum : sum;
      result->norm = math::sqrt(result->sum_of_squares);
    });
  }
};

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
