#pragma once

#include "sinter/host/abilities.hpp"
#include "sinter/host/dense_shortcut.hpp"
#include "sinter/host/gemm.hpp"
#include "sinter/host/gemm/casts.hpp"
#include "sinter/host/gemm/quantized.hpp"
#include "sinter/host/integer_product.hpp"
#include "sinter/host/row.hpp"
#include "sinter/host/runtime.hpp"
#include "sinter/host/scatter.hpp"

namespace sinter::detail {

/// The templates are defined outside the class, and so not inline, which lets a prebuilt library hold them.
template <>
struct Stages<Host> {
  /// A function that tries to write a node of type N without a plan, or null where that could never work.
  template <class Target, class N>
  static constexpr auto shortcut() {
    return host::shortcut<Target, N>();
  }

  template <class Tree, class Outputs>
  static void map(const Stage<Host>& stage);
  template <class Tree, class Outputs, bool OverAllAxes>
  static void reduce(const Stage<Host>& stage);
  template <class Tree, class Outputs, bool Ends>
  static void row(const Stage<Host>& stage);
  template <class From, class To, bool Adds>
  static void scatter(const Stage<Host>& stage);
  template <class Device = Host>
  static void copy(const Stage<Device>& stage);
  template <class T>
  static GemmRemainder gemm(Host device, const GemmCall& call, Reporting reporting, const Stage<Host>* epilogue);

  /// Only floats are rounded to 16 bits as they are read. A cast from double to float must keep subnormal results,
  /// which a product flushes.
  template <class From, class To>
  static constexpr bool reads_cast =
      Half<To> ? std::same_as<From, float> : !(std::same_as<From, double> && std::same_as<To, float>);
  template <class From, class To>
  static const void* cast_reader();

  static constexpr bool reads_quantized = true;
  template <class T>
  static const void* quantized_reader() {
    return &host::dense::quantized_readers<T>;
  }

  static void check_indices(const char* operation, const Operand& indices, const Operand& source) {
    host::check_indices(operation, indices, source);
  }
};

template <class Tree, class Outputs>
void Stages<Host>::map(const Stage<Host>& stage) {
  [[maybe_unused]] const FlushToZeroIf<may_underflow<Tree>> flushing;
  const auto lanes = host::lanes_of(*static_cast<const Tree*>(stage.tree));
  host::run_map_stage(stage, host::map_kernel<Tree, Outputs>, &lanes);
}

template <class Tree, class Outputs, bool OverAllAxes>
void Stages<Host>::reduce(const Stage<Host>& stage) {
  [[maybe_unused]] const FlushToZeroIf<may_underflow<Tree>> flushing;
  using Head = NodeAt<fold_slot<Tree>, Tree>;
  const Tree& tree = *static_cast<const Tree*>(stage.tree);
  const host::FoldKernel& fold =
      host::fold_kernel<typename Head::reducer, typename Head::tree_type, !OverAllAxes, true>;
  const auto& folded_tree = node_at<fold_slot<Tree>>(tree).tree;
  const auto folded = host::lanes_of(folded_tree);
  host::FoldShortcut shortcut = nullptr;
  if constexpr (requires { requires Head::reducer::multiplies_matrices; }) {
    shortcut = &host::try_integer_product<typename Head::reducer::type, typename Head::tree_type>;
  } else if constexpr (!OverAllAxes) {
    shortcut = &host::try_narrow_fold<Host>;
  }
  if constexpr (IsStep<Tree> && std::same_as<Outputs, Pack<typename Tree::type>>) {
    host::run_reduce(stage, fold, &folded, nullptr, nullptr, shortcut, &folded_tree);
  } else {
    const auto after = host::lanes_of(tree);
    host::run_reduce(stage, fold, &folded, &host::map_kernel<Tree, Outputs>, &after, shortcut, &folded_tree);
  }
}

template <class Tree, class Outputs, bool Ends>
void Stages<Host>::row(const Stage<Host>& stage) {
  [[maybe_unused]] const FlushToZeroIf<may_underflow<Tree>> flushing;
  host::run_row<Outputs, Ends>(stage, *static_cast<const Tree*>(stage.tree), StepSlots<Tree>{});
}

template <class From, class To, bool Adds>
void Stages<Host>::scatter(const Stage<Host>& stage) {
  host::run_scatter<From, To, Adds>(stage);
}

template <class Device>
void Stages<Host>::copy(const Stage<Device>& stage) {
  host::run_copy(stage);
}

template <class From, class To>
const void* Stages<Host>::cast_reader() {
  if constexpr (std::same_as<From, To>) {
    return nullptr;
  } else if constexpr (Half<To>) {
    return &host::dense::cast_readers<host::RoundedTo<To>, float>;
  } else {
    return &host::dense::cast_readers<std::conditional_t<std::same_as<From, bool>, std::uint8_t, From>, To>;
  }
}

template <class T>
GemmRemainder Stages<Host>::gemm(Host /*device*/, const GemmCall& call, Reporting reporting,
                                 const Stage<Host>* epilogue) {
  if (reporting.note != nullptr) {
    const bool dequantizes = call.a_scales.scales != nullptr || call.b_scales.scales != nullptr;
    const bool casts = call.a_cast != nullptr || call.b_cast != nullptr;
    const char* const reading = dequantizes ? ", dequantising as it reads" : casts ? ", casting as it reads" : "";
    if (reporting.say({"SIMD micro-kernel", reading})) return {};
  }
  if (epilogue == nullptr) {
    host::gemm<T>(call);
    return {};
  }
  // Only the map's own launch knows its kernel, so it is the one to start the product.
  const host::TiledProduct product{&call, &host::gemm<T>};
  Stage<Host> map = *epilogue;
  map.on_tiles_of = &product;
  map.launch(map);
  return {};
}

}  // namespace sinter::detail
