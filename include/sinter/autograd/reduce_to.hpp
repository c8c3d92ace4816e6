#pragma once

#include "sinter/autograd/history.hpp"
#include "sinter/lower/engine.hpp"

namespace sinter::detail {

/// Two sums from one pass.
template <class T>
struct SumOfPairs {
  static constexpr const char* name = "sums";
  using type = Pack<T, T>;
  using State = Pack<T, T>;
  SINTER_FN static State identity() { return pack(T(0), T(0)); }
  SINTER_FN static State add(State state, State x) { return merge(state, x); }
  SINTER_FN static State merge(State a, State b) { return pack(at<0>(a) + at<0>(b), at<1>(a) + at<1>(b)); }
  SINTER_FN static type finish(State state, Index /*count*/) { return state; }
};

template <class Device>
[[gnu::noinline]] void run_reduction_to_targets(Evaluation<Device>& evaluation, Stage<Device>& stage, Dims reduced) {
  stage.shape = full_shape(reduced);
  for (int axis = 0; axis < max_rank; ++axis) {
    if (stage.shape[axis] != stage.targets[0].shape[axis]) stage.reduced_axes |= 1U << axis;
  }
  evaluation.run(stage);
  for (const Operand& target : stage.targets) target.storage->count_write();
}

/// Reduces `node` over the axes where the targets have size 1, which are known only now, and writes
/// `finish(reduced, others...)`: one result, or a Pack with one for each target. One kernel serves all shapes.
template <class Reducer, class... Ts, class Device, class N, class Finish, class... Others>
void reduce_to(const Pack<Wide<Ts, Device>...>& targets, const N& node, Finish finish, const Others&... others) {
  using Folded = decltype(fold<Reducer>(detail::bind(std::declval<Binder<Device>&>(), node)));
  using Result = decltype(finish(typename Reducer::type{}, Computed<ValueOf<Others>>{}...));
  using Tree = Apply<Result, Finish, Folded, decltype(detail::bind(std::declval<Binder<Device>&>(), others))...>;
  Evaluation<Device> evaluation(node.device());
  Operand operands[Tree::slots];
  Binder<Device> binder{evaluation, operands};
  const Folded folded = fold<Reducer>(detail::bind(binder, node));
  set_step(*binder.next++, 0);
  const Tree tree{finish, InOrder{folded, detail::bind(binder, others)...}.all};
  [&]<int... I>(Ints<I...>) {
    Operand written[] = {operand_of(at<I>(targets))...};
    Stage<Device> stage{{"reduce", &Tree::formula},
                        &Stages<Device>::template reduce<Tree, Pack<Ts...>, false>,
                        &tree,
                        {operands, Tree::slots},
                        {written, sizeof...(Ts)},
                        {},
                        0,
                        {operands, Folded::slots}};
    run_reduction_to_targets(evaluation, stage, node.shape().dims());
  }(CountTo<sizeof...(Ts)>{});
}

/// A Pack of tensors, for the targets above.
template <class... Xs>
Pack<Xs...> into(const Xs&... targets) {
  return {{{targets}...}};
}

}  // namespace sinter::detail
