#pragma once

#include <cstddef>
#include <string>

#include "sinter/core/small_vector.hpp"

namespace sinter::detail {

/// What a node computes, as constant data, so that naming a stage costs no code for each expression.
struct Formula {
  /// Null for an operand, which prints as a letter.
  const char* name;
  const Formula* const* arguments = nullptr;
  int argument_count = 0;
  /// How many operand slots it takes, and for an operand which of them is its own.
  int slots = 0;
  int own_slot = 0;
  /// Whether its name stands between its two arguments.
  bool is_infix = false;
};

/// Names a piece of work in plans, traces and errors. Both parts live as long as the program.
struct Label {
  const char* kind;
  const Formula* formula = nullptr;
};

/// Gives operands letters in order of appearance. Equal ones share a letter, where the caller says which are.
class Lettering {
 public:
  /// For each slot, the first that equals it; or null.
  explicit Lettering(const int* first_equal) : first_equal_(first_equal) {}

  char letter(int slot) {
    const int key = first_equal_ == nullptr ? slot : first_equal_[slot];
    int position = 0;
    while (position < seen_.size() && seen_[position] != key) ++position;
    if (position == seen_.size()) seen_.push_back(key);
    return static_cast<char>('a' + position % 26);
  }

 private:
  const int* first_equal_;
  SmallVector<int> seen_;
};

[[gnu::cold, gnu::noinline]] inline void append_formula(std::string& out, const Formula& formula, int slot,
                                                        Lettering& lettering) {
  if (formula.name == nullptr) {
    out.append(1, lettering.letter(slot + formula.own_slot));
    return;
  }
  const bool infix = formula.is_infix;
  if (!infix) out += formula.name;
  if (formula.argument_count == 0) return;
  if (!infix) out += "(";
  for (int i = 0; i < formula.argument_count; ++i) {
    const Formula& argument = *formula.arguments[i];
    const bool bracket = infix && argument.is_infix;
    if (i > 0 && infix) out.append(" ").append(formula.name).append(" ");
    if (i > 0 && !infix) out += ", ";
    if (bracket) out += "(";
    append_formula(out, argument, slot, lettering);
    if (bracket) out += ")";
    slot += argument.slots;
  }
  if (!infix) out += ")";
}

/// For example `map sigmoid((a * b) + c)`.
[[gnu::cold, gnu::noinline]] inline std::string describe(Label label, const int* first_equal = nullptr) {
  std::string out = label.kind;
  Lettering lettering(first_equal);
  if (label.formula != nullptr) append_formula(out += " ", *label.formula, 0, lettering);
  return out;
}

}  // namespace sinter::detail
