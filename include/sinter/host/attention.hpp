#pragma once

#include "sinter/host/attention/backward.hpp"
#include "sinter/host/attention/forward.hpp"
#include "sinter/host/backend.hpp"

// Only the loops of a mask, a bias and a functor are compiled for each attention. The rest is compiled once for each
// element type.

namespace sinter::detail {

template <>
struct AttentionKernels<Host> {
  static constexpr bool computes_queries = false;

  template <class T, class Tree>
  static void forward(const Stage<Host>& stage) {
    run<T, Tree, void>(stage, &host::attending::run_forward<T>);
  }

  template <class T, class Tree, class Slope>
  static void backward(const Stage<Host>& stage) {
    run<T, Tree, Slope>(stage, &host::attending::run_backward<T>);
  }

 private:
  template <class T, class Tree, class Slope, class R = Computed<T>>
  static void run(const Stage<Host>& stage, void (*pass)(const Stage<Host>&, const host::attending::OwnLoops<R>&)) {
    [[maybe_unused]] const Tree& tree = *static_cast<const Tree*>(call_of(stage.tree).tree);
    host::attending::OwnLoops<R> loops;
    if constexpr (Tree::has_functor) {
      loops.through = host::clones_of<host::attending::ApplyFunctor<R, decltype(Tree::functor), Slope>>.best();
      loops.functor = host::kept(&tree.functor, sizeof tree.functor);
    }
    if constexpr (Tree::has_offsets) {
      const auto lanes = host::lanes_of(tree.offsets);
      const host::MapKernel kernel = host::map_kernel<decltype(Tree::offsets), Pack<R>>.on(&lanes);
      loops.offsets = &host::kept(kernel);
      submit(stage, pass, loops);
    } else {
      submit(stage, pass, loops);
    }
  }

  template <class Pass, class Loops>
  [[gnu::noinline]] static void submit(const Stage<Host>& bound, Pass pass, const Loops& loops) {
    if (bound.reporting.say({"on blocks of queries, whose scores stay in cache"})) return;
    Stage<Host> stage = bound;
    stage.tree = &host::kept(call_of(bound.tree));
    const AttentionProblem& problem = call_of(bound.tree).problem;
    host::expect_scratch(host::attending::enough_backward_tasks * problem.keys * Index{2 * sizeof(double)} *
                         (problem.width + problem.value_width() + 4 * host::attending::score_lanes));
    host::submit([&own = host::kept(stage), pass, loops] { pass(own, loops); });
  }
};

}  // namespace sinter::detail
