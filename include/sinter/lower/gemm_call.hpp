#pragma once

#include "sinter/core/shape.hpp"
#include "sinter/expr/algebra.hpp"

namespace sinter::detail {

inline constexpr int max_batch_rank = max_rank - 2;

/// The scales of quantised values. Rows of values are padded to whole groups, so an element's address alone gives its
/// scale, under any view: that of `origin[i]` is `scales[i / group]`.
struct GroupScales {
  const std::int8_t* origin = nullptr;
  /// In the type of the sums. It is null for an operand that is not quantised.
  const void* scales = nullptr;
  Index group = 0;
};

/// A batch of matrices. Strides count elements; a batch stride may be 0.
struct Matrices {
  void* data = nullptr;
  Index row_stride = 0;
  Index column_stride = 0;
  Index batch_strides[max_batch_rank] = {};
};

/// d = activation(alpha * a @ b + beta * c + bias), for a of [m, k] and b of [k, n], all of one element type unless
/// `has_float_result` or an operand is cast.
///
/// The lowering promises a back end that:
/// - m, n, k and every batch size are at least 1, and alpha is not 0;
/// - a and b each have a stride of 1, and the other at least the extent along that one (a valid leading dimension);
/// - c and d have a column stride of 1 and a row stride of at least n, and no two matrices of d overlap;
/// - c is absent (beta is 0), or is d itself, or like a, b and the bias does not overlap d;
/// - batch axes are merged where strides allow, and folded into m where b is shared.
struct GemmCall {
  Index m = 0;
  Index n = 0;
  Index k = 0;
  int batch_rank = 0;
  Index batch_shape[max_batch_rank] = {};
  Matrices a = {}, b = {}, c = {}, d = {};
  double alpha = 1;
  double beta = 0;
  /// n packed elements, or null.
  const void* bias = nullptr;
  Activation activation = Activation::none;
  /// With 16-bit operands: c, d and the bias are float.
  bool has_float_result = false;
  /// d has 16 bits, and must be rounded only once. A back end that would leave a remainder does nothing instead.
  bool is_all_or_nothing = false;
  /// There is another way to run it. A back end that would need a second launch does nothing instead.
  bool yields_unless_one_launch = false;
  /// The operands are float, but need no more precision than 16-bit ones have.
  bool may_round_operands = false;
  /// For a back end's own use, between preparing the call and running it.
  const void* prepared = nullptr;
  /// Where a or b is stored in another type, what the back end's `cast_reader` gave for it.
  const void* a_cast = nullptr;
  const void* b_cast = nullptr;
  /// Where a or b is quantised, and its cast is what `quantized_reader` gave.
  GroupScales a_scales = {}, b_scales = {};

  Index result_size(Index operand_size) const { return has_float_result ? Index{sizeof(float)} : operand_size; }
  Index batch_count() const { return element_count({batch_shape, batch_rank}); }
};

/// What a back end left undone, for the map that follows it. It has always applied alpha. Where it leaves the addend
/// or the bias, it leaves the activation too. It never leaves an addend that is d itself.
struct GemmRemainder {
  bool addend = false;
  bool bias = false;
  bool activation = false;
  /// Nothing has run, as the call allows.
  bool product = false;
};

}  // namespace sinter::detail
