#pragma once

// The micro-kernel for Intel's AMX, which multiplies two tiles of 16 x 16 words in one instruction. It reads the same
// operands as the kernels for vectors do: rows of words on the left, and panels on the right.

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "sinter/host/gemm/tiles.hpp"

namespace sinter::detail::host::dense {

/// The rows of a tile, and the words in each.
inline constexpr int amx_side = 16;
inline constexpr int amx_row_bytes = 64;

/// The shapes of the tiles, as the processor reads them. An unused tile has no rows and no bytes.
struct alignas(64) TileShapes {
  std::uint8_t palette = 1;
  std::uint8_t reserved[15] = {};
  std::uint16_t row_bytes[16] = {};
  std::uint8_t rows[16] = {};
};

/// The instructions. Tests have a model of them, so that the kernel runs on any processor.
struct AmxUnit {
#ifdef __x86_64__
  static void configure(const TileShapes& shapes) { asm volatile("ldtilecfg %0" : : "m"(shapes)); }
  /// Spares the system from saving the tiles whenever it switches threads.
  static void release() { asm volatile("tilerelease"); }

  template <int Tile>
  static void clear() {
    asm volatile("tilezero %%tmm%c0" : : "i"(Tile));
  }

  template <int Tile>
  static void load(const void* from, Index stride_bytes) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride_bytes), "i"(Tile) : "memory");
  }

  template <int Tile>
  static void store(void* to, Index stride_bytes) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride_bytes), "i"(Tile) : "memory");
  }

  template <class R, int Sums, int Left, int Right>
  static void multiply() {
    if constexpr (std::is_floating_point_v<R>) {
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Left), "i"(Right));
    } else {
      asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Left), "i"(Right));
    }
  }
#endif
};

/// Keeps the sums of two tiles of rows by Vectors tiles of columns, and moves them along each strip of rows.
template <class R, class Unit, int Vectors>
class AmxTiles {
 public:
  /// The rows of `a` are contiguous.
  static void run(const TileProduct<R>& product, Index first_row, Index end_row) {
    for (Index row = first_row; row < end_row; row += height) {
      const Index rows = smaller(height, end_row - row);
      if (row == first_row || rows < height) Unit::configure(shapes_for(rows));
      rows > amx_side ? run_strip<true>(product, row, rows) : run_strip<false>(product, row, rows);
    }
    Unit::release();
  }

 private:
  static constexpr Index height = Index{2} * amx_side;
  static constexpr Index width = Index{Vectors} * amx_side;
  static constexpr Index word_bytes = sizeof(R);
  // The first of each pair of tiles.
  static constexpr int upper_sums = 0, lower_sums = 2, left = 4, right = 6;

  static TileShapes shapes_for(Index rows) {
    const Index upper = smaller(rows, amx_side);
    const Index heights[] = {upper, upper, rows - upper, rows - upper, upper, rows - upper, amx_side, amx_side};
    TileShapes shapes;
    for (int tile = 0; tile < 8; ++tile) {
      shapes.rows[tile] = static_cast<std::uint8_t>(heights[tile]);
      shapes.row_bytes[tile] = heights[tile] > 0 ? amx_row_bytes : 0;
    }
    return shapes;
  }

  template <bool HasLower>
  static void run_strip(const TileProduct<R>& product, Index row, Index rows) {
    const Matrix<R> strip = product.a.from(row, 0);
    const Index whole = product.depth & -amx_side;
    const Index rest = product.depth - whole;
    // The words that fill no whole tile are copied, beside zeros on both sides.
    alignas(cache_line_bytes) R left_end[height * amx_side];
    alignas(cache_line_bytes) R right_end[amx_side * width];
    if (rest > 0) {
      std::memset(left_end, 0, sizeof left_end);
      std::memset(right_end, 0, sizeof right_end);
      copy(left_end, amx_side, strip.data + whole, strip.row_stride, rows, rest);
    }
    const R* panel = product.b.data;
    const Index panel_pitch = product.b.row_stride;
    for (Index column = 0; column < product.columns; column += width, panel += product.b.panel_stride) {
      for_each_sum<HasLower>([]<int Tile>() { Unit::template clear<Tile>(); });
      for (Index done = 0; done < whole; done += amx_side)
        step<HasLower>(strip.data + done, strip.row_stride, panel + done * panel_pitch, panel_pitch);
      if (rest > 0) {
        copy(right_end, width, panel + whole * panel_pitch, panel_pitch, rest, width);
        step<HasLower>(left_end, amx_side, right_end, width);
      }
      alignas(cache_line_bytes) R sums[height * width];
      for_each_sum<HasLower>([&]<int Tile>() {
        Unit::template store<Tile>(sums + (Tile / 2 * width + Tile % 2) * amx_side, width * word_bytes);
      });
      product.write_block(
          sums, width, *product.out,
          {product.first_row + row, rows, product.first_column + column, smaller(width, product.columns - column)});
    }
  }

  template <bool HasLower, class Visit>
  static void for_each_sum(const Visit& visit) {
    visit.template operator()<upper_sums>();
    if constexpr (Vectors > 1) visit.template operator()<upper_sums + 1>();
    if constexpr (HasLower) visit.template operator()<lower_sums>();
    if constexpr (HasLower && Vectors > 1) visit.template operator()<lower_sums + 1>();
  }

  /// Each load comes just before the first product that needs it, so that it runs beside the products before.
  template <bool HasLower>
  SINTER_HOST_FN static void step(const R* a, Index a_pitch, const R* b, Index b_pitch) {
    Unit::template load<left>(a, a_pitch * word_bytes);
    Unit::template load<right>(b, b_pitch * word_bytes);
    Unit::template multiply<R, upper_sums, left, right>();
    if constexpr (Vectors > 1) {
      Unit::template load<right + 1>(b + amx_side, b_pitch * word_bytes);
      Unit::template multiply<R, upper_sums + 1, left, right + 1>();
    }
    if constexpr (HasLower) {
      Unit::template load<left + 1>(a + amx_side * a_pitch, a_pitch * word_bytes);
      Unit::template multiply<R, lower_sums, left + 1, right>();
      if constexpr (Vectors > 1) Unit::template multiply<R, lower_sums + 1, left + 1, right + 1>();
    }
  }

  static void copy(R* to, Index to_pitch, const R* from, Index from_pitch, Index rows, Index words) {
    for (Index row = 0; row < rows; ++row)
      std::memcpy(to + row * to_pitch, from + row * from_pitch, static_cast<std::size_t>(words * word_bytes));
  }
};

}  // namespace sinter::detail::host::dense
