#pragma once

#include "sinter/core/math.hpp"
#include "sinter/core/small_vector.hpp"
#include "sinter/host/isa.hpp"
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

template <class Rule>
struct UpdateJob {
  Rule rule;
  double scalar;
};

inline namespace SINTER_HOST_LOOPS {

template <class T, class Rule>
struct UpdateLoop {
  using C = Computed<T>;

  SINTER_HOST_FN static void run(const UpdateJob<Rule>* job, const ListPiece* piece) {
    const ListEntry& entry = *piece->entry;
    const auto update = job->rule.template at<C>(job->scalar, entry.steps != nullptr ? *entry.steps : 0);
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

  SINTER_HOST_FN static void run(const ListPiece* piece, double* result) {
    constexpr int lanes = 32;
    const T* next = static_cast<const T*>(piece->entry->gradients) + piece->first;
    const T* end = next + piece->count;
    double total = 0;
    if (piece->count >= lanes) {
      C sums[lanes] = {};
      for (; end - next >= lanes; next += lanes) {
        SINTER_SIMD_LOOP
        for (int i = 0; i < lanes; ++i) sums[i] += static_cast<C>(next[i]) * static_cast<C>(next[i]);
      }
      for (const C sum : sums) total += sum;
    }
    for (; next != end; ++next) total += static_cast<C>(*next) * static_cast<C>(*next);
    *result = total;
  }
};

template <class T, class Rule>
double update_piece(const void* job, ListPiece piece) {
  best_clone<UpdateLoop<T, Rule>, const UpdateJob<Rule>*, const ListPiece*>()(static_cast<const UpdateJob<Rule>*>(job),
                                                                              &piece);
  return 0;
}

template <class T>
double sum_squares_of_piece(const void* /*job*/, ListPiece piece) {
  double sum = 0;
  best_clone<SquaresLoop<T>, const ListPiece*, double*>()(&piece, &sum);
  return sum;
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace host

template <class Rule>
bool needs_subnormals([[maybe_unused]] const Rule& rule) {
  if constexpr (requires { rule.needs_subnormals(); }) return rule.needs_subnormals();
  return false;
}

template <>
struct ListStages<Host> {
  template <class T, class Rule>
  static void update(Host /*device*/, List list, const Rule& rule, const double* scalar) {
    for (const ListEntry& entry : list) {
      if (entry.steps != nullptr) ++*entry.steps;
    }
    const FlushToZero flushing(!needs_subnormals(rule));
    const host::UpdateJob<Rule> job{rule, *scalar};
    host::sum_over_pieces(list, &host::update_piece<T, Rule>, &job);
  }

  template <class T>
  static void norm(Host /*device*/, List list, ListNorm* result, bool adds) {
    const FlushToZero flushing;
    const double sum = host::sum_over_pieces(list, &host::sum_squares_of_piece<T>, nullptr);
    result->sum_of_squares = adds ? result->sum_of_squares + sum : sum;
    result->norm = math::sqrt(result->sum_of_squares);
  }
};

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
