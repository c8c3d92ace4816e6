#pragma once

#include "sinter/lower/bind.hpp"
#include "sinter/lower/gemm_call.hpp"
#include "sinter/ops/dequantize.hpp"

namespace sinter::detail {

/// Sets an operand to the stored values of a node that `is_quantized`, under its views, and returns where their scales
/// are. `scales`, unless it is null, is set to all of those.
template <class Device, class N>
GroupScales store_quantized([[maybe_unused]] Evaluation<Device>& evaluation, const N& node, Operand& values,
                            Operand* scales = nullptr) {
  if constexpr (StoredQuantized<N>) {
    set_leaf(values, values_of(node));
    if (scales != nullptr) set_leaf(*scales, scales_of(node));
    return {values_of(node).data, scales_of(node).data, node.op.group};
  } else {
    const GroupScales found = store_quantized(evaluation, at<0>(node.children), values, scales);
    if constexpr (N::kind == Kind::view) view_operands(evaluation, {&values, 1}, node);
    return found;
  }
}

}  // namespace sinter::detail
