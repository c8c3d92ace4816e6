#pragma once

#include "sinter/ops/arithmetic.hpp"

// A row operation is written as its formula, with a name for each intermediate value:
//
//   const auto mean = row::reduce<Mean<T>>(x);
//   const auto centred = x - mean;
//   return row::program(mean, centred * weight);
//
// `reduce`, `keep` and `once` make steps, which run before what uses them. `program` lists the steps in the order in
// which they run, and then the result. `assemble` turns each later use of a step into a reference to its slot.

namespace sinter::detail::row {

/// A kernel tree in a formula.
template <class Tree>
struct Value {
  using type = typename Tree::type;
  Tree tree;
};

/// The use of a step's result. Two steps of one program never have the same type.
template <class Definition>
struct Use {
  using type = typename Definition::type;
  static constexpr int slots = 0;
  static constexpr Formula formula{"earlier"};
  Definition step;
};

/// Stands for row operand I of the operation, which is kept so that every pass can read it.
template <int I, class T>
struct KeptOperand {
  using type = T;
};
template <int I, class T>
using Row = Value<Use<KeptOperand<I, T>>>;

template <class Op, class... Trees>
auto apply(Op op, Value<Trees>... arguments) {
  using Result = decltype(op(typename Trees::type{}...));
  return Value<Apply<Result, Op, Trees...>>{{op, {{{arguments.tree}...}}}};
}

template <class A, class B>
auto operator+(Value<A> a, Value<B> b) {
  return row::apply(Add{}, a, b);
}
template <class A, class B>
auto operator-(Value<A> a, Value<B> b) {
  return row::apply(Subtract{}, a, b);
}
template <class A, class B>
auto operator*(Value<A> a, Value<B> b) {
  return row::apply(Multiply{}, a, b);
}
template <class A, class B>
auto operator/(Value<A> a, Value<B> b) {
  return row::apply(Divide{}, a, b);
}

template <class T>
Value<Literal<T>> number(T value) {
  return {{value}};
}

/// One value for the whole row.
template <class Reducer, class Tree>
Value<Use<FoldStep<Reducer, Tree>>> reduce(Value<Tree> elements) {
  return {{{elements.tree}}};
}

/// Computes each element once, for several passes to read.
template <class Tree>
Value<Use<KeptStep<Tree>>> keep(Value<Tree> elements) {
  return {{{elements.tree}}};
}

/// Computes once for each row what is the same all along it.
template <class Tree>
Value<Use<PerRowStep<Tree>>> once(Value<Tree> value) {
  return {{{value.tree}}};
}

/// The steps, then the result. Only the result may read the operation's other operands: each once, and in their order.
template <class... Trees>
Pack<Trees...> program(Value<Trees>... parts) {
  return {{{parts.tree}...}};
}

/// The slot of each step's result, counted from the first slot after the row operands.
template <class Uses, int... Slots>
struct SlotTable;
template <class... Uses, int... Slots>
struct SlotTable<Pack<Uses...>, Slots...> {
  template <class Wanted>
  static constexpr int slot_of() {
    static_assert((0 + ... + std::same_as<Wanted, Uses>) == 1,
                  "sinter: a step of this row operation is used but not listed once; list each in row::program");
    return (0 + ... + (std::same_as<Wanted, Uses> ? Slots : 0));
  }
};

/// The tree, whose first slot is Place, with each use of a step replaced by a reference to that step's slot.
template <class Table, int Place, class Tree>
auto resolve(const Tree& tree) {
  if constexpr (requires { tree.step; }) {
    return Back<Place - Table::template slot_of<Tree>(), typename Tree::type>{};
  } else if constexpr (IsApply<Tree> && !IsProgram<Tree>) {
    return [&]<int... I>(Ints<I...>) {
      return applied<typename Tree::type>(
          tree.op, resolve<Table, Place + Tree::template first_slot<I>>(at<I>(tree.arguments))...);
    }(CountTo<arity_of<Tree>>{});
  } else {
    return tree;
  }
}

template <class Table, int Place, Role R, class Tree, class Reducer>
auto resolve_step(const Use<Step<R, Tree, Reducer>>& use) {
  static_assert(Tree::slots == 0, "sinter: a step of this row operation reads a parameter; make that a row operand");
  return Step<R, decltype(resolve<Table, Place>(use.step.tree)), Reducer>{resolve<Table, Place>(use.step.tree)};
}

/// The slot of kept operand I, which those after it push further back.
template <int I, class... Rows>
constexpr int slot_of_row() {
  int later = 0;
  int row = 0;
  ((later += row++ > I ? KeptStep<Rows>::slots : 0), ...);
  return -1 - later;
}

/// The kernel tree of a row operation, from the trees of its row operands and the parts of its program.
template <class Op, class... Rows, int... R, class Parts, int... S>
auto assemble(const Pack<Rows...>& rows, Ints<R...> /*rows*/, const Parts& parts, Ints<S...> /*steps*/) {
  constexpr int steps = sizeof...(S);
  using Table = SlotTable<Pack<Use<KeptOperand<R, typename Rows::type>>..., TypeAt<S, Parts>...>,
                          slot_of_row<R, Rows...>()..., S...>;
  const auto result = resolve<Table, steps>(at<steps>(parts));
  using Result = std::remove_const_t<decltype(result)>;
  return Apply<typename Result::type, Program<Op>, KeptStep<Rows>..., decltype(resolve_step<Table, S>(at<S>(parts)))...,
               Result>{{{}, {{{{at<R>(rows)}}..., {resolve_step<Table, S>(at<S>(parts))}..., {result}}}}};
}

}  // namespace sinter::detail::row
