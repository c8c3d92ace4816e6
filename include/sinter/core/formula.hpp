#pragma once

#include <string>

namespace sinter::detail {

/// What a node computes, as constant data, so that naming a stage costs no code for each expression.
struct Formula {
  /// Null for an operand, which prints as the next letter.
  const char* name;
  const Formula* const* arguments = nullptr;
  int argument_count = 0;
};

/// Names a piece of work in plans, traces and errors. Both parts live as long as the program.
struct Label {
  const char* kind;
  const Formula* formula = nullptr;
};

inline bool is_infix(const Formula& formula) {
  return formula.argument_count == 2 && (formula.name[0] < 'a' || formula.name[0] > 'z');
}

[[gnu::cold, gnu::noinline]] inline void append_formula(std::string& out, const Formula& formula, int& operands) {
  if (formula.name == nullptr) {
    out += static_cast<char>('a' + operands++ % 26);
    return;
  }
  const bool infix = is_infix(formula);
  if (!infix) out += formula.name;
  if (formula.argument_count == 0) return;
  if (!infix) out += '(';
  for (int i = 0; i < formula.argument_count; ++i) {
    const bool bracket = infix && is_infix(*formula.arguments[i]);
    if (i > 0 && infix) out.append(" ").append(formula.name).append(" ");
    if (i > 0 && !infix) out += ", ";
    if (bracket) out += '(';
    append_formula(out, *formula.arguments[i], operands);
    if (bracket) out += ')';
  }
  if (!infix) out += ')';
}

/// For example `map sigmoid((a * b) + c)`.
[[gnu::cold]] inline std::string describe(Label label) {
  std::string out = label.kind;
  int operands = 0;
  if (label.formula != nullptr) append_formula(out += ' ', *label.formula, operands);
  return out;
}

}  // namespace sinter::detail
