#pragma once

#include <string>

#include "sinter/expr/kernel_tree.hpp"
#include "sinter/lower/axes.hpp"
#include "sinter/lower/gemm_call.hpp"

namespace sinter::detail {

/// How a piece of work is to be run, or only described.
struct Reporting {
  /// Where not null, gets a few words on the path taken.
  std::string* note = nullptr;
  bool dry_run = false;

  /// True where the work is only to be described.
  [[gnu::noinline]] bool say(std::initializer_list<Phrase> words) const {
    if (note != nullptr) *note += text(words);
    return dry_run;
  }
};

template <class Device>
struct Fusion;

/// One kernel's work. Its targets have at least one element, and overlap no operand out of step.
template <class Device>
struct Stage {
  using Launch = void (*)(const Stage& stage);

  [[gnu::noinline]] Stage(Label its_label, Launch its_launch, const void* its_tree, OperandList its_operands,
                          OperandList its_targets)
      : label(its_label),
        launch(its_launch),
        tree(its_tree),
        operands(its_operands),
        targets(its_targets),
        shape(its_targets[0].shape) {}

  Label label;
  /// The back end's function for this kind of stage and this kernel tree.
  Launch launch;
  const void* tree;
  OperandList operands;
  OperandList targets;
  /// What the kernel loops over: the targets' shape, and in a reduce stage the reduced axes too.
  FullShape shape;
  /// Of a stage that is built around a fold: a bit for each axis that the fold runs along, and the slots from the
  /// fold's first to its result.
  unsigned folded_axes = 0;
  OperandList folded = {};
  Device device = {};
  Reporting reporting = {};
  /// For a back end that runs this map on the tiles of a product: its own description of that product.
  const void* on_tiles_of = nullptr;
  /// Of a stage that takes in products.
  Fusion<Device>* fusion = nullptr;
};

/// The stages that every device runs. Each back end specialises it, with these static functions:
///
///   map<Tree, Outputs>(const Stage&)                  Outputs is a Pack of the targets' element types
///   reduce<Tree, Outputs, OverAllAxes>(const Stage&)  the tree holds one fold
///   row<Tree, Outputs, Ends>(const Stage&)            with Ends there is one result for each row
///   scatter<From, To, Adds>(const Stage&)             on ScatterOperands, whose values may have a gather_stride too
///   copy(const Stage&)                                one operand to one target, of any element size
///   GemmRemainder gemm<T>(Device, const GemmCall&, Reporting, const Stage* epilogue)
///   check_indices(const char* operation, const Operand& indices, const Operand& source)     if that needs no wait
///
/// One whose GEMM can read an operand through a cast has these:
///
///   bool reads_cast<From, To>                         a constant
///   const void* cast_reader<From, To>()               for GemmCall; null where there is nothing to convert
///   bool reads_quantized                              a constant
///   const void* quantized_reader<T>()                 the same for quantised weights of type T
///
/// One that `fuses_products` has these too:
///
///   FusionChoice choose_fusion(const Stage&)          which has no targets yet
///   fused<Tree, Outputs, Ending, Rider>(const Stage&) Rider is the element type of any riders, or void
///
/// A file that cannot compile a back end gets Runtime's error first.
template <class Device>
struct Stages : Runtime<Device> {};

template <class T>
using AsPack = std::conditional_t<is_pack<T>, T, Pack<T>>;

/// The element that goes to output I, of a kernel that gives one result or a Pack of them.
template <int I, class Value>
SINTER_FN auto output_value(const Value& value) {
  if constexpr (is_pack<Value>) {
    return at<I>(value);
  } else {
    return value;
  }
}

}  // namespace sinter::detail
