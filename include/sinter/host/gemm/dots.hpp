#pragma once

// The kernels whose instructions take a word of 32 bits as two bfloat16, or as four bytes, that are neighbours along k.
// To the loops around them such a word is one element, of the type of the sums. Bytes are signed in the left operand
// and unsigned in the right.

#include <cstdint>

#include "sinter/core/strict_float.hpp"
#include "sinter/host/dot_isa.hpp"
#include "sinter/host/gemm/amx.hpp"
#include "sinter/host/gemm/kernels.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::dense {

inline constexpr Geometry amx_geometry{64, 2 * amx_side, 2};

inline namespace SINTER_HOST_LOOPS {

/// A step of MultiplyTiles, on AVX512-BF16 or VNNI. Its functions have a target of their own, since clang checks the
/// registers of an `asm` before it inlines.
struct DotWords {
  template <class Vector, class R>
  SINTER_TARGET_AVX512 static void broadcast([[maybe_unused]] Vector& words, [[maybe_unused]] const R* word) {
#ifdef __x86_64__
    asm("vpbroadcastd %1, %0" : "=v"(words) : "m"(*word));
#endif
  }

  template <class R, class Vector>
  SINTER_TARGET_AVX512 static void add([[maybe_unused]] Vector& sum, [[maybe_unused]] const Vector& left,
                                       [[maybe_unused]] const Vector& right) {
#ifdef __x86_64__
    Vector total = sum;
    const Vector factor = right;
    if constexpr (std::is_floating_point_v<R>) {
      asm("vdpbf16ps %1, %2, %0" : "+v"(total) : "v"(left), "v"(factor));
    } else {
      asm("vpdpbusd %1, %2, %0" : "+v"(total) : "v"(left), "v"(factor));
    }
    sum = total;
#endif
  }

  /// Without it, g++ copies every sum in every step, for what comes after the last.
  template <class Vector>
  SINTER_TARGET_AVX512 static void finish([[maybe_unused]] Vector& sum) {
#ifdef __x86_64__
    Vector total = sum;
    asm volatile("" : "+v"(total));
    sum = total;
#endif
  }

  template <class Vector, int Vectors, class R>
  SINTER_HOST_FN static void add_row(Vector (&sums)[Vectors], const R* left, const Vector (&right)[Vectors]) {
    Vector words;
    broadcast(words, left);
    SINTER_UNROLL(4)
    for (int v = 0; v < Vectors; ++v) add<R>(sums[v], words, right[v]);
  }
};

/// Makes words of two rows. T is bfloat16, or a float whose lower half is 0.
template <class T, int Lanes>
struct InterleaveRows {
  using Words = Simd<std::uint32_t, Lanes>;

  /// The rows of words are padded to whole vectors.
  SINTER_HOST_FN static void run(const void* first, Index from_stride, Index rows, Index columns, float* to,
                                 Index to_stride) {
    const T* from = static_cast<const T*>(first);
    for (Index row = 0; row < rows; row += 2, from += 2 * from_stride, to += to_stride) {
      const bool has_partner = row + 1 < rows;
      for (Index column = 0; column < columns; column += Lanes) {
        typename Words::Vector low;
        typename Words::Vector high = {};
        load(low, from + column, columns - column);
        if (has_partner) load(high, from + from_stride + column, columns - column);
        const typename Words::Vector words = low >> 16U | high;
        __builtin_memcpy(to + column, &words, sizeof words);
      }
    }
  }

 private:
  SINTER_HOST_FN static void load(typename Words::Vector& bits, const T* from, Index count) {
    typename Simd<float, Lanes>::Vector values = {};
    if (count >= Lanes) {
      Simd<float, Lanes>::load(values, from);
    } else {
      float few[Lanes] = {};
      for (Index i = 0; i < count; ++i) few[i] = static_cast<float>(from[i]);
      Simd<float, Lanes>::load(values, few);
    }
    __builtin_memcpy(&bits, &values, sizeof bits);
  }
};

/// Makes words of the neighbours in a row of floats whose lower halves are 0. Both rows have room for whole vectors.
template <int Lanes>
struct PairNeighbours {
  SINTER_HOST_FN static void run(const float* from, Index count, float* to) {
    for (Index done = 0; done < count; done += Lanes) {
      typename Simd<std::uint32_t, Lanes>::Vector bits;
      __builtin_memcpy(&bits, from + done, sizeof bits);
      const auto halves = __builtin_convertvector(bits >> 16U, typename Simd<std::uint16_t, Lanes>::Vector);
      __builtin_memcpy(to + done / 2, &halves, sizeof halves);
    }
    const std::uint16_t zero = 0;
    __builtin_memcpy(reinterpret_cast<char*>(to) + count * Index{sizeof zero}, &zero, sizeof zero);
  }
};

template <Isa Target>
constexpr Pairing compile_pairing() {
  Pairing pairing{};
  compile_into<Target, InterleaveRows<bfloat16, 16>>(pairing.interleave_stored);
  compile_into<Target, InterleaveRows<float, 16>>(pairing.interleave_floats);
  compile_into<Target, PairNeighbours<16>>(pairing.pair_neighbours);
  return pairing;
}

template <Isa Target>
inline constexpr Pairing pairing_for = compile_pairing<Target>();

/// The kernels of T, which is bfloat16 or a word of bytes, with these tiles.
template <class T, Isa Target>
constexpr Kernels<T> with_tiles_of_words(const Geometry& tile,
                                         const TileKernels<Computed<T>> (&tiles)[max_tile_vectors]) {
  Kernels<T> kernels = kernels_for<T, Target, avx512_geometry>;
  kernels.geometry = tile;
  kernels.machine.tile_columns = kernels.machine.lanes * tile.vectors;
  for (int i = 0; i < max_tile_vectors; ++i) kernels.tiles[i] = tiles[i];
  if constexpr (Half<T>) {
    kernels.machine.word_elements = 2;
    kernels.pairing = &pairing_for<Target>;
  } else {
    kernels.machine.needs_tiles_in_order = true;
  }
  return kernels;
}

template <class T>
constexpr Kernels<T> compile_dot_kernels() {
  TileKernels<Computed<T>> tiles[max_tile_vectors];
  compile_tiles<Isa::avx512, 16, avx512_geometry.rows, avx512_geometry.vectors, DotWords>(tiles);
  return with_tiles_of_words<T, Isa::avx512>(avx512_geometry, tiles);
}

/// Unit has the instructions. Target is that of all other loops.
template <class T, class Unit, Isa Target = Isa::avx512>
constexpr Kernels<T> compile_amx_kernels() {
  using R = Computed<T>;
  const TileKernels<R> tiles[max_tile_vectors] = {{&AmxTiles<R, Unit, 1>::run, nullptr, amx_geometry.rows},
                                                  {&AmxTiles<R, Unit, 2>::run, nullptr, amx_geometry.rows}};
  Kernels<T> kernels = with_tiles_of_words<T, Target>(amx_geometry, tiles);
  kernels.machine.pass_depth = tuning::amx_pass_depth;
  kernels.machine.row_granule = tuning::amx_row_granule;
  return kernels;
}

template <class T>
inline constexpr Kernels<T> dot_kernels = compile_dot_kernels<T>();
template <class T>
inline constexpr Kernels<T> amx_kernels = compile_amx_kernels<T, AmxUnit>();

/// Null where the processor has no such instructions for T.
template <class T>
const Kernels<T>* best_kernels_of_words() {
  if constexpr (has_clones) {
    const DotIsa chosen = dot_isa();
    if (chosen == DotIsa::amx) return &amx_kernels<T>;
    if (chosen >= (Half<T> ? DotIsa::bf16 : DotIsa::vnni)) return &dot_kernels<T>;
  }
  return nullptr;
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::dense
SINTER_STRICT_FLOAT_END
