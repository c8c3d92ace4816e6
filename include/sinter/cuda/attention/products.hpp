#pragma once

#include "sinter/cuda/attention/panels.hpp"

// The two products of a warp, on multiply-adds or on tensor cores. Each way deals the elements of a warp's 16 rows out
// to its threads in its own pattern, and says which:
//
//   multiply(scores, own, streamed, extent)          scores += own @ streamed.t()
//   mix(sums, weights, streamed, extent, scratch)    sums += weights @ streamed

namespace sinter::detail::cuda {

/// The elements of a warp's matrix that one thread holds.
template <class C, int Rows, int Columns>
struct Fragment {
  C values[Rows][Columns];
};

/// Calls `visit(element, row, column)`, with the numbers that they have in the fragment.
template <class C, int Rows, int Columns, class Visit>
SINTER_DEVICE_FN void for_each_element(Fragment<C, Rows, Columns>& fragment, const Visit& visit) {
#pragma unroll
  for (int n = 0; n < Rows * Columns; ++n) visit(fragment.values[n / Columns][n % Columns], n / Columns, n % Columns);
}

/// The parts of a product's operands that are not padding.
struct ProductExtent {
  int own_rows;
  int streamed_rows;
  int columns;
};

template <class E>
struct FmaProducts {
  using C = Computed<E>;
  static constexpr int pitch = panel_shape<E>.pitch;
  /// The neighbouring lanes that share a row.
  static constexpr int row_lanes = 8;
  static constexpr int rows = 4, score_columns = panel_shape<E>.tile_rows / row_lanes, sum_columns = 8;
  using Scores = Fragment<C, rows, score_columns>;
  using Sums = Fragment<C, rows, sum_columns>;

  SINTER_DEVICE_FN static int row(int i) { return lane_in_warp() / row_lanes + i * row_step; }
  SINTER_DEVICE_FN static int score_column(int j) { return lane_in_warp() % row_lanes + j * row_lanes; }
  SINTER_DEVICE_FN static int sum_column(int j) {
    return (lane_in_warp() % row_lanes + j / width * row_lanes) * width + j % width;
  }

  /// How far a streamed panel must be padded with zeros. Scores past that are out of sight, whatever they are.
  SINTER_DEVICE_FN static int padded_rows(int streamed_rows) { return (streamed_rows + width - 1) & -width; }

  SINTER_DEVICE_FN static void multiply(Scores& scores, const E* own, const E* streamed, ProductExtent extent) {
    if (extent.streamed_rows <= panel_shape<E>.tile_rows / 2) {
      multiply_part<rows, score_columns / 2>(scores, own, streamed, extent.columns);
    } else if (extent.own_rows <= row_step) {
      multiply_part<1, score_columns>(scores, own, streamed, extent.columns);
    } else {
      multiply_part<rows, score_columns>(scores, own, streamed, extent.columns);
    }
  }

  /// A thread needs whole rows of the weights, which it gets through the scratch.
  SINTER_DEVICE_FN static void mix(Sums& sums, const Scores& weights, const E* streamed, ProductExtent extent,
                                   C* scratch) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < rows; ++i) {
#pragma unroll
      for (int j = 0; j < score_columns; ++j) scratch[row(i) * scratch_pitch + score_column(j)] = weights.values[i][j];
    }
    __syncwarp();
    if (extent.own_rows <= row_step) {
      mix_part<1, sum_columns>(sums, scratch, streamed, extent.streamed_rows);
    } else if (extent.columns <= panel_columns / 2) {
      mix_part<rows, sum_columns / 2>(sums, scratch, streamed, extent.streamed_rows);
    } else {
      mix_part<rows, sum_columns>(sums, scratch, streamed, extent.streamed_rows);
    }
  }

 private:
  static constexpr int row_step = warp_size / row_lanes;
  /// The elements of one load from shared memory.
  static constexpr int width = 4;

  template <int Rows, int Columns>
  SINTER_DEVICE_FN static void multiply_part(Scores& scores, const E* own, const E* streamed, int depth) {
    own += row(0) * pitch;
    streamed += score_column(0) * pitch;
#pragma unroll 1
    for (int k = 0; k < depth; k += width) {
      Lanes<C, width> left[Rows];
#pragma unroll
      for (int i = 0; i < Rows; ++i) left[i] = load_vector<E, width>(own + i * row_step * pitch + k);
#pragma unroll
      for (int j = 0; j < Columns; ++j) {
        const Lanes<C, width> right = load_vector<E, width>(streamed + j * row_lanes * pitch + k);
#pragma unroll
        for (int n = 0; n < width * Rows; ++n) scores.values[n % Rows][j] += left[n % Rows][n / Rows] * right[n / Rows];
      }
    }
  }

  template <int Rows, int Columns>
  SINTER_DEVICE_FN static void mix_part(Sums& sums, const C* weights, const E* streamed, int depth) {
    weights += row(0) * scratch_pitch;
    streamed += sum_column(0);
#pragma unroll 1
    for (int k = 0; k < depth; k += width) {
      Lanes<C, width> left[Rows];
#pragma unroll
      for (int i = 0; i < Rows; ++i) left[i] = load_vector<C, width>(weights + i * row_step * scratch_pitch + k);
#pragma unroll
      for (int step = 0; step < width; ++step) {
#pragma unroll
        for (int j = 0; j < Columns; j += width) {
          const Lanes<C, width> right = load_vector<E, width>(streamed + (k + step) * pitch + j * row_lanes);
#pragma unroll
          for (int n = 0; n < Rows * width; ++n)
            sums.values[n / width][j + n % width] += left[n / width][step] * right[n % width];
        }
      }
    }
  }
};

/// In tiles of 16 x 8 x 16, whose sums are float.
template <class E>
struct TensorProducts {
  using C = float;
  static constexpr int pitch = panel_shape<E>.pitch;
  static constexpr int row_lanes = 4;
  static constexpr int rows = 2, score_columns = 16, sum_columns = 16;
  using Scores = Fragment<C, rows, score_columns>;
  using Sums = Scores;

  SINTER_DEVICE_FN static int row(int i) { return lane_in_warp() / row_lanes + i * 8; }
  SINTER_DEVICE_FN static int score_column(int j) { return j / 2 * 8 + lane_in_warp() % row_lanes * 2 + j % 2; }
  SINTER_DEVICE_FN static int sum_column(int j) { return score_column(j); }
  SINTER_DEVICE_FN static int padded_rows(int /*streamed_rows*/) { return panel_shape<E>.tile_rows; }

  SINTER_DEVICE_FN static void multiply(Scores& scores, const E* own, const E* streamed, ProductExtent extent) {
    const int lane = lane_in_warp();
    own += lane % 16 * pitch + lane / 16 * 8;
    streamed += (lane % 8 + lane / 16 * 8) * pitch + lane / 8 % 2 * 8;
#pragma unroll
    for (int k = 0; k < panel_columns; k += 16) {
      if (k >= extent.columns) break;
      const Square left = load_square<false>(own + k);
#pragma unroll
      for (int n = 0; n < squares; ++n) add_product(scores, n, left, load_square<false>(streamed + n * 16 * pitch + k));
    }
  }

  SINTER_DEVICE_FN static void mix(Sums& sums, const Scores& weights, const E* streamed, ProductExtent extent,
                                   C* /*scratch*/) {
    streamed += lane_in_warp() % 16 * pitch + lane_in_warp() / 16 * 8;
    Square left[squares];
#pragma unroll
    for (int k = 0; k < squares; ++k) {
#pragma unroll
      for (int word = 0; word < 4; ++word)
        left[k].words[word] = rounded_pair(weights.values[word % 2] + 4 * k + word / 2 * 2);
    }
#pragma unroll
    for (int half = 0; half < squares; half += 2) {
      if (half * 16 >= extent.columns) break;
#pragma unroll
      for (int step = 0; step < 2 * squares; ++step) {
        const int k = step / 2;
        const int n = half + step % 2;
        add_product(sums, n, left[k], load_square<true>(streamed + k * 16 * pitch + n * 16));
      }
    }
  }

 private:
  static constexpr int squares = panel_columns / 16;

  /// A thread's part of 16 x 16 elements.
  struct Square {
    unsigned words[4];
  };

  /// Each lane gives the address of eight elements.
  template <bool Transposes>
  SINTER_DEVICE_FN static Square load_square(const E* first) {
    Square square;
    unsigned(&w)[4] = square.words;
    if constexpr (Transposes) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                   : "r"(shared_address(first))
                   : "memory");
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                   : "r"(shared_address(first))
                   : "memory");
    }
    return square;
  }

  SINTER_DEVICE_FN static unsigned rounded_pair(const float* pair) {
    unsigned word = 0;
    if constexpr (!has_ampere_instructions) {
      word = E(pair[0]).bits() | unsigned{E(pair[1]).bits()} << 16U;
    } else if constexpr (std::same_as<E, float16>) {
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(pair[1]), "f"(pair[0]));
    } else {
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(pair[1]), "f"(pair[0]));
    }
    return word;
  }

  /// Adds the product of two squares to square n of a fragment.
  SINTER_DEVICE_FN static void add_product(Sums& sums, int n, const Square& left, const Square& right) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float* top = sums.values[0] + 4 * n + 2 * half;
      float* bottom = sums.values[1] + 4 * n + 2 * half;
      const unsigned* a = left.words;
      const unsigned* b = right.words + 2 * half;
      if constexpr (!has_ampere_instructions) {
#pragma unroll
        for (int step = 0; step < 2; ++step) {
          asm volatile(
              "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
              : "+f"(top[0]), "+f"(top[1]), "+f"(bottom[0]), "+f"(bottom[1])
              : "r"(a[2 * step]), "r"(a[2 * step + 1]), "r"(b[step]));
        }
      } else if constexpr (std::same_as<E, float16>) {
        asm volatile(
            "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, "
            "%2, %3};"
            : "+f"(top[0]), "+f"(top[1]), "+f"(bottom[0]), "+f"(bottom[1])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
      } else {
        asm volatile(
            "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, "
            "%1, %2, %3};"
            : "+f"(top[0]), "+f"(top[1]), "+f"(bottom[0]), "+f"(bottom[1])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
      }
    }
  }
};

/// Before Ampere, tensor cores know no bfloat16.
template <class E>
using ProductsOf = std::conditional_t<std::same_as<E, float16> || (Half<E> && has_ampere_instructions),
                                      TensorProducts<E>, FmaProducts<E>>;

}  // namespace sinter::detail::cuda
