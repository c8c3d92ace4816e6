#pragma once

// A product of integer matrices is a reduce stage, whose axes end in [rows, k, columns]. On Host the GEMM runs it, in
// unsigned arithmetic, which wraps as signed results must.

#include <cstdint>
#include <cstring>

#include "sinter/host/gemm.hpp"
#include "sinter/host/reduce.hpp"
#include "sinter/lower/gemm_layout.hpp"
#include "sinter/ops/arithmetic.hpp"
#include "sinter/ops/elementwise.hpp"

namespace sinter::detail::host {

/// The type of a tree's values where they are known to be bytes, and otherwise its own.
template <class Tree>
struct NarrowestOf {
  using type = typename Tree::type;
};
template <Integer To, Integer From>
  requires(sizeof(From) == 1 && sizeof(To) > 1)
struct NarrowestOf<Apply<To, Cast<To>, Input<From>>> {
  using type = From;
};

/// One side of the product: a map, and its slots.
struct IntegerFactor {
  MapKernel kernel;
  OperandList operands;
  /// It is one leaf, of the type of the sums.
  bool is_stored;
};

inline namespace SINTER_HOST_LOOPS {

/// Flips the top bit of each byte in some rows if asked, and writes `factor * sum + offset` for each row.
template <class Byte>
struct CentreBytes {
  SINTER_HOST_FN static void run(std::uint8_t* bytes, Index rows, Index length, Index pitch, bool flips,
                                 std::uint32_t factor, std::uint32_t offset, std::uint32_t* terms) {
    const std::uint8_t flip = flips ? 0x80 : 0;
    for (Index row = 0; row < rows; ++row, bytes += pitch) {
      std::uint32_t sum = 0;
      const auto add = [&](Index i) __attribute__((always_inline)) {
        bytes[i] ^= flip;
        sum += static_cast<std::uint32_t>(static_cast<std::int32_t>(static_cast<Byte>(bytes[i])));
      };
      const Index whole = length & -Index{fold_lanes};
      SINTER_SIMD_LOOP
      for (Index i = 0; i < whole; ++i) add(i);
      for (Index i = whole; i < length; ++i) add(i);
      for (Index i = length; i < pitch; ++i) bytes[i] = 0;
      terms[row] = factor * sum + offset;
    }
  }
};

class IntegerProduct {
 public:
  IntegerProduct(const Stage<Host>& stage, const Operand& result, OperandList left, OperandList right)
      : stage_(stage),
        result_(result),
        left_shape_(shape_of(left, last_axis)),
        right_shape_(shape_of(right, rows_axis)) {
    suits = stage.folded_axes == 1U << depth_axis && stage.shape[depth_axis] > 0 &&
            stage.shape[rows_axis] >= least_integer_rows && stage.shape[last_axis] > 1 &&
            is_gemm_output(without(result, depth_axis), stage.shape[rows_axis], stage.shape[last_axis]);
  }

  /// With elements of the size of the sums.
  template <class Word>
  [[gnu::noinline]] void multiply(const IntegerFactor& left, const IntegerFactor& right) const {
    const Index k = stage_.shape[depth_axis];
    const bool has_a =
        left.is_stored && is_gemm_input(without(left.operands[0], last_axis), stage_.shape[rows_axis], k);
    const bool has_b =
        right.is_stored && is_gemm_input(without(right.operands[0], rows_axis), k, stage_.shape[last_axis]);
    const Workspace a_room(has_a ? 0 : left_shape_.count() * Index{sizeof(Word)});
    const Workspace b_room(has_b ? 0 : right_shape_.count() * Index{sizeof(Word)});
    const Operand a =
        has_a ? left.operands[0] : store(left, dense_operand(nullptr, a_room.data(), left_shape_, sizeof(Word)));
    const Operand b =
        has_b ? right.operands[0] : store(right, dense_operand(nullptr, b_room.data(), right_shape_, sizeof(Word)));
    const GemmCall call = call_for(a, b, k);
    if (!dense::try_small_product<Word>(call, {})) dense::submit_product(dense::best_kernels<Word>(), call, {});
  }

  /// With kernels that take signed bytes on the left and unsigned ones on the right. A factor of the other kind is
  /// moved by 128, and the sums are then corrected by a term for each row and one for each column.
  [[gnu::noinline]] void multiply_bytes(const dense::Kernels<std::uint32_t>& kernels, const IntegerFactor& left,
                                        bool lowers_left, const IntegerFactor& right, bool raises_right) const {
    const Index k = stage_.shape[depth_axis];
    const Index pitch = dense::pad_to(k, sizeof(std::uint32_t));
    const Index rows = left_shape_.count() / k;
    const Index columns = right_shape_.count() / k;
    const Workspace bytes((rows + columns) * pitch);
    const Workspace terms((rows + columns) * Index{sizeof(std::uint32_t)});
    auto* const a = static_cast<std::uint8_t*>(bytes.data());
    auto* const b = a + rows * pitch;
    auto* const row_terms = static_cast<std::uint32_t*>(terms.data());
    store(left, along_k(a, left_shape_, k, pitch, 1));
    store(right, along_k(b, right_shape_, k, pitch, 1));
    const std::uint32_t lowered = lowers_left ? 128 : 0;
    const std::uint32_t raised = raises_right ? 128 : 0;
    submit([=] {
      clones_of<CentreBytes<std::int8_t>>.best()(a, rows, k, pitch, lowers_left, 0 - raised,
                                                 0 - static_cast<std::uint32_t>(k) * lowered * raised, row_terms);
      clones_of<CentreBytes<std::uint8_t>>.best()(b, columns, k, pitch, raises_right, lowered, 0, row_terms + rows);
    });
    const Index words = pitch / 4;
    dense::submit_product(
        kernels, call_for(along_k(a, left_shape_, words, words, 4), along_k(b, right_shape_, words, words, 4), words),
        {});
    if (!lowers_left && !raises_right) return;

    using Term = Input<std::int32_t>;
    static constexpr Apply<std::int32_t, Add, Apply<std::int32_t, Add, Term, Term>, Term> correction{};
    const MapKernel add = map_kernel<std::remove_const_t<decltype(correction)>, Pack<std::int32_t>>.on(&correction);
    Operand all[] = {result_, along_k(row_terms, left_shape_, 1, 1, 4),
                     along_k(row_terms + rows, right_shape_, 1, 1, 4)};
    const OperandList operands = kept(OperandList{all, 3});
    run_map(kept(add), operands, {operands.first, 1}, result_.shape, {});
  }

  bool suits;

 private:
  static constexpr int depth_axis = row_axis;
  static constexpr int rows_axis = row_axis - 1;

  /// Of a factor, which lacks one axis, and any of the batch along which it repeats.
  FullShape shape_of(OperandList operands, int missing_axis) const {
    FullShape shape = stage_.shape;
    shape[missing_axis] = 1;
    for (int axis = 0; axis < rows_axis; ++axis) {
      bool repeats = true;
      for (const Operand& operand : operands) repeats &= operand.strides[axis] == 0;
      if (repeats) shape[axis] = 1;
    }
    return shape;
  }

  static Operand without(Operand x, int dropped) {
    for (int axis = dropped; axis > 0; --axis) {
      x.shape[axis] = x.shape[axis - 1];
      x.strides[axis] = x.strides[axis - 1];
    }
    x.shape[0] = 1;
    x.strides[0] = 0;
    return x;
  }

  /// Lines of `length` elements along k, which lie `pitch` apart.
  static Operand along_k(void* data, FullShape shape, Index length, Index pitch, int element_size) {
    shape[depth_axis] = shape[last_axis];
    shape[last_axis] = pitch;
    Operand lines = narrowed(dense_operand(nullptr, data, shape, element_size), last_axis, 0, length);
    swap_last_axes(lines);
    return lines;
  }

  static Operand store(const IntegerFactor& factor, Operand target) {
    run_map(kept(factor.kernel), factor.operands, kept(OperandList{&target, 1}), target.shape, {});
    return target;
  }

  GemmCall call_for(const Operand& a, const Operand& b, Index k) const {
    const Operand d = without(result_, depth_axis);
    GemmCall call = lay_out_gemm(without(a, last_axis), without(b, rows_axis), d, d, k);
    call.c = {};
    return call;
  }

  const Stage<Host>& stage_;
  const Operand& result_;
  FullShape left_shape_;
  FullShape right_shape_;
};

/// Submits the fold of a kept stage, whose tree multiplies two others. False where the reduction is the better way.
template <class Sum, class Tree>
bool try_integer_product(const Stage<Host>& stage, const FoldKernel& /*fold*/, const void* erased, Operand& result) {
  using Left = std::remove_cvref_t<decltype(at<0>(std::declval<Tree>().arguments))>;
  using Right = std::remove_cvref_t<decltype(at<1>(std::declval<Tree>().arguments))>;
  const Tree& tree = *static_cast<const Tree*>(erased);
  const OperandList left{stage.folded.first, Left::slots};
  const OperandList right{left.end(), Right::slots};
  const IntegerProduct product(stage, result, left, right);
  if (!product.suits) return false;
  if (stage.reporting.say({"SIMD micro-kernel"})) return true;
  const auto left_lanes = lanes_of(at<0>(tree.arguments));
  const auto right_lanes = lanes_of(at<1>(tree.arguments));
  using A = typename NarrowestOf<Left>::type;
  using B = typename NarrowestOf<Right>::type;
  if constexpr (sizeof(A) == 1 && sizeof(B) == 1 && sizeof(Sum) == sizeof(std::uint32_t)) {
    const auto* kernels = dense::best_kernels_of_words<std::uint32_t>();
    if (kernels != nullptr && stage.shape[row_axis] > dense::tiny_side) {
      // Modulo 256, signed and unsigned bytes multiply alike.
      constexpr bool is_wide = sizeof(typename Tree::type) > 1;
      product.multiply_bytes(
          *kernels, {map_kernel<Left, Pack<A>>.on(&left_lanes), left, false}, is_wide && std::is_unsigned_v<A>,
          {map_kernel<Right, Pack<B>>.on(&right_lanes), right, false}, is_wide && std::is_signed_v<B>);
      return true;
    }
  }
  product.multiply<std::make_unsigned_t<Sum>>(
      {map_kernel<Left, Pack<Sum>>.on(&left_lanes), left, std::same_as<Left, Input<Sum>>},
      {map_kernel<Right, Pack<Sum>>.on(&right_lanes), right, std::same_as<Right, Input<Sum>>});
  return true;
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
