#pragma once

#include <cstring>

#include "sinter/host/gemm/blocks.hpp"
#include "sinter/host/threads.hpp"
#include "sinter/stages/recurrence.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::recurring {

/// Fewer sequences than this fill too little of a tile, so each is multiplied as a vector, and nothing is packed.
inline constexpr Index min_batch_for_tiles = 3;

inline namespace SINTER_HOST_LOOPS {

/// The right operand of every step's product, packed once for the GEMM's micro-kernels.
template <class T>
class RecurrentWeight {
 public:
  /// `weight` is [direction, depth, columns], with a stride of 1 along one of the last two.
  RecurrentWeight(const Operand& weight, Index batch)
      : weight_(weight),
        depth_(weight.shape[row_axis]),
        columns_(weight.shape[last_axis]),
        is_packed_(batch >= min_batch_for_tiles),
        panel_width_(2 * kernels_.machine.lanes),
        pitch_(dense::round_up(columns_, panel_width_)),
        slab_columns_(larger(1, dense::tuning::slab_bytes() / (depth_ * panel_width_ * Index{sizeof(T)})) *
                      panel_width_),
        panels_(is_packed_ ? static_cast<std::size_t>(weight.shape[direction_axis] * depth_ * pitch_) * sizeof(T) : 0) {
    if (!is_packed_) return;
    const Index slabs = divide_up(columns_, slab_columns_);
    parallel_for(weight.shape[direction_axis] * slabs, [&](Index task) { pack(task / slabs, task % slabs); });
  }

  /// Room for a row of the product, in whole panels.
  Index pitch() const { return pitch_; }

  /// Writes `a @ weight` with the bias or the addend of `out`, which is `out.d` itself.
  void multiply(Index direction, dense::Matrix<T> a, Index rows, const dense::Output<T>& out) const {
    if (!is_packed_) return multiply_vectors(direction, a, rows, out);
    for (Index first = 0; first < columns_; first += slab_columns_) {
      const dense::Panels<T> slab{panel_at(direction, first), panel_width_, depth_ * panel_width_};
      const Index columns = smaller(slab_columns_, columns_ - first);
      dense::multiply(kernels_.tiles[1], rows, {a, slab, depth_, columns, &out, 0, first, kernels_.write_sums, {}});
    }
  }

 private:
  dense::StoredMatrix<T> stored(Index direction) const {
    // An operand has no stride along an axis of one element.
    return {narrowed(weight_, direction_axis, direction, 1).address(), larger(weight_.strides[row_axis], 1),
            larger(weight_.strides[last_axis], 1), &kernels_.reader};
  }

  T* panel_at(Index direction, Index column) const {
    return static_cast<T*>(panels_.data()) + (direction * pitch_ + column) * depth_;
  }

  void pack(Index direction, Index slab) const {
    const Index first = slab * slab_columns_;
    const Index columns = smaller(slab_columns_, columns_ - first);
    // Packing fills whole vectors, and a tile reads whole panels.
    if (columns % panel_width_ != 0) {
      std::memset(panel_at(direction, pitch_ - panel_width_), 0,
                  static_cast<std::size_t>(depth_ * panel_width_) * sizeof(T));
    }
    stored(direction).from(0, first).pack(depth_, columns, panel_width_, panel_at(direction, first));
  }

  void multiply_vectors(Index direction, dense::Matrix<T> a, Index rows, const dense::Output<T>& out) const {
    const dense::StoredMatrix<T> matrix = stored(direction);
    // Dot products write past the last column, which only the forward pass has room for, and only it needs.
    const auto add_product = matrix.column_stride != 1 ? kernels_.reader.dot_columns : kernels_.reader.add_rows;
    for (Index row = 0; row < rows; ++row) {
      T* sums = out.d + row * out.d_stride;
      if (out.bias != nullptr) std::memcpy(sums, out.bias, static_cast<std::size_t>(columns_) * sizeof(T));
      add_product(a.from(row, 0).data, matrix, depth_, columns_, sums);
    }
  }

  const dense::Kernels<T>& kernels_ = dense::best_kernels<T>();
  Operand weight_;
  Index depth_;
  Index columns_;
  bool is_packed_;
  Index panel_width_;
  Index pitch_;
  /// The columns that stay in L2 while all rows pass them.
  Index slab_columns_;
  Scratch panels_;
};

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::recurring
SINTER_STRICT_FLOAT_END
