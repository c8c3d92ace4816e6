#pragma once

// AMX's instructions in plain loops, as Intel's manual defines them. It aborts where the processor would fault.

#include <bit>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <type_traits>

#include "sinter/host/gemm/amx.hpp"

namespace sinter::test {

class AmxModel {
  using Shapes = detail::host::dense::TileShapes;

 public:
  static void configure(const Shapes& given) {
    static_assert(sizeof given == 64 && offsetof(Shapes, row_bytes) == 16 && offsetof(Shapes, rows) == 48);
    require(given.palette == 1);
    for (int tile = 0; tile < 16; ++tile) {
      require(given.rows[tile] <= (tile < 8 ? 16 : 0) && given.row_bytes[tile] <= 64);
      require((given.rows[tile] == 0) == (given.row_bytes[tile] == 0));
    }
    shapes = given;
    std::memset(tiles, 0, sizeof tiles);
  }

  static void release() { shapes = {}; }

  template <int Tile>
  static void clear() {
    require(shapes.rows[Tile] > 0);
    std::memset(tiles[Tile], 0, sizeof tiles[Tile]);
  }

  template <int Tile>
  static void load(const void* from, Index stride) {
    clear<Tile>();
    for (int row = 0; row < shapes.rows[Tile]; ++row)
      std::memcpy(tiles[Tile][row], static_cast<const char*>(from) + row * stride, shapes.row_bytes[Tile]);
  }

  template <int Tile>
  static void store(void* to, Index stride) {
    require(shapes.rows[Tile] > 0);
    for (int row = 0; row < shapes.rows[Tile]; ++row)
      std::memcpy(static_cast<char*>(to) + row * stride, tiles[Tile][row], shapes.row_bytes[Tile]);
  }

  template <class R, int Sums, int Left, int Right>
  static void multiply() {
    static_assert(Sums != Left && Left != Right && Right != Sums);
    require(shapes.rows[Sums] > 0 && shapes.rows[Sums] == shapes.rows[Left]);
    require(shapes.row_bytes[Left] == 4 * shapes.rows[Right] && shapes.row_bytes[Sums] == shapes.row_bytes[Right]);
    for (int row = 0; row < shapes.rows[Sums]; ++row) {
      for (int k = 0; k < shapes.rows[Right]; ++k) {
        for (int column = 0; column < shapes.row_bytes[Sums] / 4; ++column)
          add<R>(tiles[Sums][row][column], tiles[Left][row][k], tiles[Right][k][column]);
      }
    }
  }

 private:
  static void require(bool holds) {
    if (!holds) std::abort();
  }

  template <class R>
  static void add(std::uint32_t& sum, std::uint32_t left, std::uint32_t right) {
    if constexpr (std::is_floating_point_v<R>) {
      const auto number = [](std::uint32_t bits) { return std::bit_cast<float>(bits); };
      sum = std::bit_cast<std::uint32_t>(number(sum) + number(left << 16U) * number(right << 16U) +
                                         number(left & 0xffff0000U) * number(right & 0xffff0000U));
    } else {
      for (unsigned shift = 0; shift < 32; shift += 8)
        sum += static_cast<std::uint32_t>(static_cast<std::int8_t>(left >> shift) *
                                          static_cast<int>(right >> shift & 255U));
    }
  }

  static inline thread_local Shapes shapes;
  static inline thread_local std::uint32_t tiles[8][16][16];
};

}  // namespace sinter::test
