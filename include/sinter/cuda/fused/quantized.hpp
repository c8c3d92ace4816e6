#pragma once

#include <cstdint>

#include "sinter/cuda/fused/plan.hpp"
#include "sinter/cuda/loads.hpp"
#include "sinter/lower/fused_tree.hpp"
#include "sinter/ops/elementwise.hpp"

// How the threads of a fused product read quantised weights.

namespace sinter::detail::cuda {

template <class Scale>
SINTER_DEVICE_FN const Scale* scale_of(const ScaleTable& table, const QuantizedValue* value) {
  Index place = reinterpret_cast<const std::int8_t*>(value) - table.origin;
  table.group.split(place);
  return static_cast<const Scale*>(table.scales) + place;
}

/// A weight as a factor of a product of type T, which rounds it.
template <class T>
SINTER_DEVICE_FN Computed<T> scaled_weight(Computed<T> value, Computed<T> scale) {
  return Cast<T>{}(math::product(value, scale));
}

/// Quantised values of one group in whole registers, with their scale.
template <class Scale, int Width>
struct QuantizedVector {
  SINTER_DEVICE_FN static QuantizedVector from(const QuantizedValue* first, const Scale* scale) {
    return {PackedVector<std::int8_t, Width>::from(reinterpret_cast<const std::int8_t*>(first)), *scale};
  }

  /// The instruction that converts an integer is slow. So the byte, counted from -128, is put into the low bits of
  /// 2^23.
  template <class T>
  SINTER_DEVICE_FN Scale factor(int lane) const {
    constexpr unsigned anchor_bits = 0x4b000000;
    constexpr float anchor_of_zero = 0x1p23F + 128;
    const unsigned bits = __byte_perm(values.words[lane / 4] ^ 0x80808080U, anchor_bits, 0x7540 + lane % 4);
    return scaled_weight<T>(__fsub_rn(__uint_as_float(bits), anchor_of_zero), scale);
  }

  PackedVector<std::int8_t, Width> values;
  Scale scale;
};

/// A Strip of quantised weights whose vectors are aligned. Rows are padded to whole groups, so a vector that begins in
/// the weights can always be loaded whole.
template <class Scale, int Width, bool IsAcross>
class QuantizedStrip {
 public:
  SINTER_DEVICE_FN QuantizedStrip(const ProductPlan& plan, const QuantizedValue* first, int lines, int step)
      : plan_(plan), next_(first), lines_(lines), step_(step) {}

  SINTER_DEVICE_FN static bool is_across() { return IsAcross; }

  /// `depth` is what is left from here.
  SINTER_DEVICE_FN void load_turn(int depth) {
    const int count = IsAcross ? depth : lines_;
    const Index apart = IsAcross ? plan_.right.depth_stride : plan_.right.line_stride;
    const Scale* scale = scale_of<Scale>(plan_.scales, next_);
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      vectors_[i] = {};
      if (i == 0 || i < count) vectors_[i] = Vector::from(next_ + i * apart, scale + i * plan_.scales.apart);
    }
    next_ += step_ * plan_.right.depth_stride;
  }

  template <class T, bool>
  SINTER_DEVICE_FN Scale factor(int line, int depth) const {
    return IsAcross ? vectors_[depth].template factor<T>(line) : vectors_[line].template factor<T>(depth);
  }

 private:
  using Vector = QuantizedVector<Scale, Width>;

  const ProductPlan& plan_;
  const QuantizedValue* next_;
  int lines_;
  int step_;
  Vector vectors_[Width];
};

/// The rows of the left operand that go into one patch.
template <class T>
struct PatchRows {
  const T* first;
  int count;
  Index apart;
};

/// Adds all of a thread's turns to its patch, where each weight must look up its own scale.
template <class T, int Width>
SINTER_DEVICE_FN void add_quantized_scalars(Vector<Computed<T>, Width> (&sums)[patch_rows], const ProductPlan& plan,
                                            PatchRows<T> left, const QuantizedValue* weights, int columns, int depth,
                                            int step) {
#pragma unroll 1
  for (int done = 0; done < depth; done += done % Width == Width - 1 ? step - Width + 1 : 1) {
    Computed<T> factors[patch_rows] = {};
#pragma unroll
    for (int row = 0; row < patch_rows; ++row) {
      if (row < left.count) factors[row] = left.first[row * left.apart + done * plan.left.depth_stride];
    }
#pragma unroll
    for (int column = 0; column < Width; ++column) {
      if (column >= columns) break;
      const QuantizedValue* value = weights + column * plan.right.line_stride + done * plan.right.depth_stride;
      const auto weight =
          scaled_weight<T>(static_cast<std::int8_t>(*value), *scale_of<Computed<T>>(plan.scales, value));
#pragma unroll
      for (int row = 0; row < patch_rows; ++row) sums[row].elements[column] += factors[row] * weight;
    }
  }
}

}  // namespace sinter::detail::cuda
