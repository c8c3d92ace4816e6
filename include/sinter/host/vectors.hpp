#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "sinter/core/element.hpp"
#include "sinter/host/isa.hpp"

// Explicit vectors, for the few shared loops that a compiler would not find: transposes and the GEMM.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host {

/// The values are those of `__builtin_prefetch`.
enum class Cache { second = 2, first = 3 };

/// The address may lie outside any object, so it is a number.
template <Cache Into = Cache::first>
SINTER_HOST_FN void prefetch(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0,
                     static_cast<int>(Into));  // NOLINT(performance-no-int-to-ptr)
}

template <class R>
SINTER_HOST_FN std::uintptr_t address_of(const R* data, Index offset) {
  return reinterpret_cast<std::uintptr_t>(data) + offset * sizeof(R);
}

template <class R, int Lanes>
struct VectorOf {
  typedef R Type __attribute__((vector_size(Lanes * sizeof(R))));  // NOLINT(modernize-use-using): g++ would drop it
};
template <class R>
struct VectorOf<R, 1> {
  using Type = R;
};

/// Whether conversions name their instruction. g++ widens a vector in halves, with four shuffles where one would do,
/// and knows no other way to reach the one that decodes float16. A converting load of 8 lanes may then stand only in a
/// loop for AVX2 or AVX-512, and one of 16 only in the latter.
#if defined(__x86_64__) && !defined(__clang__)
inline constexpr bool spells_conversions = true;
#else
inline constexpr bool spells_conversions = false;
#endif

/// A float in memory that is read as if it had been cast to the 16-bit type T.
template <class T>
struct __attribute__((may_alias)) RoundedTo {
  SINTER_HOST_FN explicit operator float() const { return T(unrounded); }
  float unrounded;
};

/// Vectors of any arithmetic R. They are only ever passed by reference: by value, the calling convention would depend
/// on the instruction set.
template <class R, int Lanes>
struct Simd {
  using Vector = typename VectorOf<R, Lanes>::Type;

  template <class T>
  SINTER_HOST_FN static void load(Vector& value, const T* from) {
    if constexpr (std::is_same_v<T, R>) {
      value = reinterpret_cast<const Unaligned*>(from)->value;
    } else if constexpr (Lanes == 1) {
      value = static_cast<R>(*from);
    } else if constexpr (Half<T> && std::is_same_v<R, float>) {
      decode(value, from);
    } else if constexpr (Integer<T> && sizeof(T) == 1) {
      typename Simd<std::int32_t, Lanes>::Vector words;
      widen(words, from);
      value = __builtin_convertvector(words, Vector);
    } else {
      typename Simd<Computed<T>, Lanes>::Vector stored;
      Simd<Computed<T>, Lanes>::load(stored, from);
      value = __builtin_convertvector(stored, Vector);
    }
  }

  template <class T>
  SINTER_HOST_FN static void load(Vector& value, const RoundedTo<T>* from) {
    load(value, reinterpret_cast<const float*>(from));
    if constexpr (Lanes == 1) {
      value = T(value);
    } else if constexpr (spells_conversions && Lanes >= 8 && std::is_same_v<T, float16>) {
      typename Simd<std::uint16_t, Lanes>::Vector bits;
      asm("vcvtps2ph $0, %1, %0" : "=v"(bits) : "v"(value));  // The 0 rounds to nearest, with ties to even.
      asm("vcvtph2ps %1, %0" : "=v"(value) : "v"(bits));
    } else {
      R lanes[Lanes];
      store(lanes, value);
      SINTER_SIMD_LOOP
      for (int lane = 0; lane < Lanes; ++lane) lanes[lane] = T(lanes[lane]);
      load(value, lanes);
    }
  }

  template <class T>
  SINTER_HOST_FN static void store(T* to, const Vector& value) {
    if constexpr (std::is_same_v<T, R>) {
      reinterpret_cast<Unaligned*>(to)->value = value;
    } else {
      R lanes[Lanes];
      store(lanes, value);
      SINTER_SIMD_LOOP
      for (int lane = 0; lane < Lanes; ++lane) to[lane] = T(lanes[lane]);
    }
  }

 private:
  struct __attribute__((packed, may_alias)) Unaligned {
    Vector value;
  };

  /// Loads bytes, or unsigned integers of 16 bits, into lanes of 32.
  template <class Words, class Narrow>
  SINTER_HOST_FN static void widen(Words& words, const Narrow* from) {
    typename Simd<Narrow, Lanes>::Vector narrow;
    Simd<Narrow, Lanes>::load(narrow, from);
    if constexpr (spells_conversions && Lanes >= 8 && sizeof(Narrow) == 2) {
      asm("vpmovzxwd %1, %0" : "=v"(words) : "vm"(narrow));
    } else if constexpr (spells_conversions && Lanes >= 8 && std::is_signed_v<Narrow>) {
      asm("vpmovsxbd %1, %0" : "=v"(words) : "vm"(narrow));
    } else if constexpr (spells_conversions && Lanes >= 8) {
      asm("vpmovzxbd %1, %0" : "=v"(words) : "vm"(narrow));
    } else {
      // In two steps, because g++ would convert bytes to words one by one.
      using Halfway = std::conditional_t<std::is_signed_v<Narrow>, std::int16_t, std::uint16_t>;
      words = __builtin_convertvector(__builtin_convertvector(narrow, typename Simd<Halfway, Lanes>::Vector), Words);
    }
  }

  template <Half T>
  SINTER_HOST_FN static void decode(Vector& value, const T* from) {
    const auto* narrow = reinterpret_cast<const std::uint16_t*>(from);
    if constexpr (spells_conversions && Lanes >= 8 && std::is_same_v<T, float16>) {
      typename Simd<std::uint16_t, Lanes>::Vector bits;
      Simd<std::uint16_t, Lanes>::load(bits, narrow);
      asm("vcvtph2ps %1, %0" : "=v"(value) : "vm"(bits));
    } else {
      // Widened first: g++ would size the loop's vectors by its narrowest type, and fill only half of each.
      typename Simd<std::uint32_t, Lanes>::Vector words;
      widen(words, narrow);
      std::uint32_t bits[Lanes];
      Simd<std::uint32_t, Lanes>::store(bits, words);
      R converted[Lanes];
      SINTER_SIMD_LOOP
      for (int lane = 0; lane < Lanes; ++lane) converted[lane] = T::from_bits(static_cast<std::uint16_t>(bits[lane]));
      load(value, converted);
    }
  }
};

/// Picks lanes by their numbers, which count on from x into y.
template <class R, int... Sources, class Vector>
SINTER_HOST_FN void shuffle(Vector& picked, const Vector& x, const Vector& y) {
#ifdef __clang__
  picked = __builtin_shufflevector(x, y, Sources...);
#else
  using Small = std::conditional_t<sizeof(R) == 1, std::int8_t, std::int16_t>;
  using Large = std::conditional_t<sizeof(R) == 4, std::int32_t, std::int64_t>;
  const typename VectorOf<std::conditional_t<(sizeof(R) < 4), Small, Large>, sizeof...(Sources)>::Type sources = {
      Sources...};
  picked = __builtin_shuffle(x, y, sources);
#endif
}

/// Transposes a square of vectors of 16 or 32 bytes, with the shuffles that cost one instruction each.
template <class R, int Side>
struct Square {
  using Vector = typename Simd<R, Side>::Vector;
  /// The lanes in 16 bytes. Shuffles within those are the cheap ones.
  static constexpr int group = 16 / sizeof(R);

  SINTER_HOST_FN static void transpose(Vector (&rows)[Side]) {
    if constexpr (Side > group) exchange<Side, group>(rows);
    SINTER_UNROLL(4)
    for (int span = 1; span < group; span *= 2) exchange<group, 1>(rows);
  }

 private:
  /// In each set of Span / Run rows that lie Run apart, interleaves the first half with the second, Run lanes at a
  /// time.
  template <int Span, int Run>
  SINTER_HOST_FN static void exchange(Vector (&rows)[Side]) {
    constexpr std::make_integer_sequence<int, Side> lanes;
    Vector mixed[Side];
    SINTER_UNROLL(8)
    for (int pair = 0; pair < Side / 2; ++pair) {
      const int base = pair / (Span / 2) * Span;
      const int within = pair % (Span / 2);
      const int to = base + within / Run * 2 * Run + within % Run;
      interleave<Span, Run, 0>(mixed[to], rows[base + within], rows[base + within + Span / 2], lanes);
      interleave<Span, Run, Span / 2>(mixed[to + Run], rows[base + within], rows[base + within + Span / 2], lanes);
    }
    SINTER_UNROLL(16)
    for (int row = 0; row < Side; ++row) rows[row] = mixed[row];
  }

  template <int Span, int Run, int Start, int Lane>
  static constexpr int source =
      Lane / Run % 2 * Side + Lane / Span * Span + Start + Lane % Span / (2 * Run) * Run + Lane % Run;

  template <int Span, int Run, int Start, int... Lane>
  SINTER_HOST_FN static void interleave(Vector& mixed, const Vector& x, const Vector& y,
                                        std::integer_sequence<int, Lane...> /*lanes*/) {
    shuffle<R, source<Span, Run, Start, Lane>...>(mixed, x, y);
  }
};

}  // namespace sinter::detail::host
SINTER_STRICT_FLOAT_END
