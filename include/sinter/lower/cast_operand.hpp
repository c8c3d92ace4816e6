#pragma once

// An operand of a product that is a cast of a tensor, on a device whose GEMM converts elements as it reads them.

#include "sinter/lower/bind.hpp"
#include "sinter/lower/gemm_stage.hpp"
#include "sinter/lower/quantized_operand.hpp"

namespace sinter::detail {

template <class N>
struct UnderViews {
  using type = N;
};
template <class N>
  requires(N::kind == Kind::view)
struct UnderViews<N> : UnderViews<ChildOf<0, N>> {};
template <class N>
using Unviewed = typename UnderViews<N>::type;

/// What the cast in N converts, leaving out the views above and below that cast.
template <class N>
using CastSource = Unviewed<ChildOf<0, Unviewed<N>>>;

/// A cast from float to 16 bits. Gradients are float on both sides of it, so it hands them on as they are.
template <class N>
concept RoundsFloat = Half<ValueOf<N>> && std::derived_from<typename N::op_type, Cast<ValueOf<N>>> &&
                      std::same_as<ValueOf<ChildOf<0, N>>, float>;

/// Such a cast of a layer's parameter. The tape keeps the parameter itself, where for the user's cast it keeps a copy,
/// so that what was cast may be written again.
template <class To>
struct CastParameter : Cast<To> {};

/// Whether N is a cast of a tensor, under and over any views, that the device's GEMM reads in place.
template <class N, class Device>
concept ReadsCastInPlace =
    std::derived_from<typename Unviewed<N>::op_type, Cast<ValueOf<N>>> && (CastSource<N>::kind == Kind::leaf) &&
    requires { requires Stages<Device>::template reads_cast<ValueOf<CastSource<N>>, ValueOf<N>>; };

/// Sets an operand to the elements of such a node as they are stored.
template <class Device, class N>
void store_uncast(Evaluation<Device>& evaluation, const N& node, Operand& operand) {
  if constexpr (N::kind == Kind::view) {
    store_uncast(evaluation, at<0>(node.children), operand);
    view_operands(evaluation, {&operand, 1}, node);
  } else {
    store(evaluation, at<0>(node.children), operand);
  }
}

/// Puts an operand in memory, without its scale factor. Returns the reader of a cast or of quantised weights that the
/// GEMM reads in place.
template <class Device, class N>
const void* store_unscaled(Evaluation<Device>& evaluation, const N& node, double& factor, Operand& operand,
                           [[maybe_unused]] GroupScales& scales) {
  const auto& bare = unscaled_operand(node, factor);
  using Bare = std::remove_cvref_t<decltype(bare)>;
  if constexpr (ReadsCastInPlace<Bare, Device>) {
    // An extreme factor is applied to a copy, which must be of the product's type.
    if constexpr (!std::same_as<Bare, N>) {
      if (is_extreme_factor(factor)) {
        store(evaluation, bare, operand);
        return nullptr;
      }
    }
    store_uncast(evaluation, bare, operand);
    return Stages<Device>::template cast_reader<ValueOf<CastSource<Bare>>, ValueOf<Bare>>();
  } else {
    if constexpr (is_quantized<Bare> && requires { requires Stages<Device>::reads_quantized; }) {
      Operand all_scales;
      const GroupScales found = store_quantized(evaluation, bare, operand, &all_scales);
      evaluation.touch({&all_scales, 1}, Access::read);
      const FullShape shape = full_shape(bare.extents.dims());
      // A copy of the values would have lost their scales, so weights that need one are dequantised instead.
      if (!is_extreme_factor(factor) && is_gemm_input(operand, shape[row_axis], shape[last_axis])) {
        scales = found;
        return Stages<Device>::template quantized_reader<ValueOf<Bare>>();
      }
    }
    store(evaluation, bare, operand);
    return nullptr;
  }
}

}  // namespace sinter::detail
