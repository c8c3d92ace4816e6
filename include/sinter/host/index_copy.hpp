#pragma once

#include "sinter/host/backend.hpp"
#include "sinter/stages/index_copy.hpp"

namespace sinter::detail {

/// The host's scatter goes in order, so the last of repeated indices wins.
template <int Axis>
struct DeviceKernel<IndexCopy<Axis>, Host> {
  template <class E>
  static void run(Evaluation<Host>& evaluation, OperandList targets, const E& root) {
    const GatherLayout& layout = IndexCopy<Axis>::template layout_in<E>();
    const Operand& target = targets[0];
    Operand indices;
    store(evaluation, at<1>(root.children), indices);
    Operand picked[] = {indices, target};
    bind_gather(evaluation, layout, target.shape.dims(layout.source_rank).values[Axis], picked);
    if (root.numel() == 0) return;
    if (indices.shape.count() == 1 && !host::is_recording()) {
      // One index whose value is there picks a view, into which the values can be computed.
      Operand& view = picked[1];
      view.origin += host::gathered_offset(view, host::index_at(indices, 0));
      view.source = Source::memory;
      view.length = view.gather_stride = 0;
      return detail::run(evaluation, {&view, 1}, at<0>(root.children));
    }
    Operand values;
    store(evaluation, at<0>(root.children), values);
    launch_scatter<ValueOf<E>, ValueOf<E>, false>(evaluation, {evaluation, layout, target, indices, values}, target,
                                                  root.extents.dims());
  }
};

}  // namespace sinter::detail
