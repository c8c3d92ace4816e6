#pragma once

#include <cstdint>

#include "sinter/autograd/formula_rule.hpp"
#include "sinter/expr/generated.hpp"
#include "sinter/stages/pooling.hpp"

// The gradient of an element is a sum over the windows that hold it, which is a pooling over the transposed windows. So
// it takes one launch and no atomic additions, and repeats from run to run.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail {

/// The largest value of a window, and its position in the plane. As in PyTorch, that is the position of the last NaN,
/// or else of the first largest value.
template <class T>
struct MaxWithWinner {
  static constexpr const char* name = "max_with_winner";
  static constexpr bool takes_taps = true;
  static constexpr std::int32_t nobody = INT32_MAX;
  using type = Pack<T, std::int32_t>;
  using State = type;

  SINTER_FN static State identity() { return pack(math::lowest<T>(), nobody); }
  SINTER_FN static State add(State state, T x, Tap tap) {
    const bool is_larger = x > at<0>(state);
    const bool is_nan = math::isnan(x);
    const bool is_first = at<1>(state) == nobody;
    return either(is_larger | is_nan | is_first, pack(x, tap.from), state);
  }
  SINTER_FN static State merge(State a, State b) {
    const bool is_earlier = at<1>(b) < at<1>(a);
    const bool a_is_nan = math::isnan(at<0>(a));
    const bool b_is_nan = math::isnan(at<0>(b));
    const bool is_larger = at<0>(b) > at<0>(a);
    const bool is_equal = at<0>(b) == at<0>(a);
    return either(is_larger | (is_equal & is_earlier) | (b_is_nan & !(a_is_nan & is_earlier)), b, a);
  }
  SINTER_FN static type finish(State state, Index /*count*/) { return state; }

  SINTER_FN static State either(bool condition, State a, State b) {
    return pack(math::select(condition, at<0>(a), at<0>(b)), math::select(condition, at<1>(a), at<1>(b)));
  }
};

/// Of the gradients and the winners of some windows: the sum of the gradients of those that this element has won.
template <class T>
struct SumOfWon : Sum<T> {
  static constexpr const char* name = "sum_of_won";
  static constexpr bool takes_taps = true;
  SINTER_FN static Pack<T> add(Pack<T> state, Pack<T, std::int32_t> window, Tap tap) {
    return pack(at<0>(state) + math::select(at<1>(window) == tap.to, at<0>(window), T(0)));
  }
};

/// What each element of a window gets of the gradient of its mean.
struct ShareOfMean {
  static constexpr const char* name = "share_of_mean";
  template <class T>
  SINTER_FN T operator()(T gradient, Index row, Index column) const {
    return gradient / static_cast<T>(windows.rows.counted_cells(row) * windows.columns.counted_cells(column));
  }
  PoolWindows windows;
};

/// Adds to the gradient of each element of the input what a reducer makes of the terms of the windows that hold it.
template <class Reducer, int Axes, class T, class Device, class N>
void add_over_windows(Backward<T, Device> pass, History<Device>& input, const PoolWindows& windows, const N& terms) {
  const Accumulation sum = pass.accumulate_in(input);
  pass.add(sum, make_node<T>(Reducer::name, Pooling<Reducer, Axes>{windows.transposed()}, pass.wide(sum.target).extents,
                             terms));
}

template <class T, int Axes, class Device>
struct MaxPoolRule {
  void operator()(Backward<T, Device> pass, const Gradient& gradient) const {
    add_over_windows<SumOfWon<T>, Axes>(pass, *input, windows,
                                        map_nodes<Pack<T, std::int32_t>>(Together{}, pass.elements(gradient),
                                                                         pass.template saved<std::int32_t>(winners)));
  }

  History<Device>* input;
  PoolWindows windows;
  Operand winners;
};

template <class N>
struct PooledWithWinners {
  LeafOf<N> values;
  Leaf<std::int32_t, N::rank, DeviceOf<N>> winners;
};

/// Runs a max pooling without histories. The recording holds its results.
template <class T, int Axes, class Element, int Rank, class Device, class X>
auto pool_with_winners(Recording<Device>& recording,
                       const Node<Pooling<Max<T>, Axes>, Element, Rank, Device, X>& node) {
  const PooledWithWinners<Leaf<Element, Rank, Device>> pooled{
      recording.template allocate<Element>("max_pool", node.extents),
      recording.template allocate<std::int32_t>("max_pool", node.extents)};
  const auto both = make_node<Pack<Element, std::int32_t>>("max_pool", Pooling<MaxWithWinner<T>, Axes>{node.op.windows},
                                                           node.extents, at<0>(node.children));
  Operand targets[] = {operand_of(pooled.values), operand_of(pooled.winners)};
  Evaluation<Device> evaluation(node.place);
  run_whole<Device, NodeOf<decltype(both)>>(evaluation, {targets, 2}, &both);
  return pooled;
}

/// The forward pass keeps the winners, so the input is not saved, and the map that computes it stays in the stage.
template <class T, int Axes>
struct Derivative<Pooling<Max<T>, Axes>> {
  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    const auto x = recording.record(at<0>(node.children));
    const auto [y, winners] = pool_with_winners(recording, with_children(node, x.value));
    History<Device>* entry = recording.new_entry(node.extents.dims(), {x.history});
    if (entry != nullptr) {
      entry->save(winners.storage);
      entry->set_rule(MaxPoolRule<T, Axes, Device>{x.history, node.op.windows, operand_of(winners)});
    }
    return recorded(y, entry);
  }
};

template <class T, int Axes, class Device>
struct AvgPoolRule {
  void operator()(Backward<T, Device> pass, const Gradient& gradient) const {
    const Device device = pass.evaluation.device();
    Shape<Axes> plane{{windows.rows.count}};
    Shape<Axes> along_rows{{1}};
    Shape<Axes> along_columns;
    if constexpr (Axes == 2) {
      plane.values[1] = windows.columns.count;
      along_columns.values[1] = 1;
    }
    add_over_windows<Sum<T>, Axes>(
        pass, *input, windows,
        map_nodes<T>(ShareOfMean{windows}, pass.elements(gradient), positions(plane, along_rows, device),
                     positions(plane, along_columns, device)));
  }

  History<Device>* input;
  PoolWindows windows;
};

template <class T, int Axes>
struct Derivative<Pooling<Mean<T>, Axes>> {
  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    const auto x = recording.record(at<0>(node.children));
    History<Device>* entry = recording.new_entry(node.extents.dims(), {x.history});
    if (entry != nullptr) entry->set_rule(AvgPoolRule<T, Axes, Device>{x.history, node.op.windows});
    return recorded(with_children(node, x.value), entry);
  }
};

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
