#pragma once

#include <string>

namespace sinter::detail {

/// What a node computes, as constant data, so that naming a stage costs no code for each expression.
struct Formula {
  const char* name;
  const Formula* const* arguments = nullptr;
  int argument_count = 0;
};

/// Names a piece of work in plans, traces and errors. Both parts live as long as the program.
struct Label {
  const char* kind;
  const Formula* formula = nullptr;
};

inline void append_formula(std::string& out, const Formula& formula) {
  const bool is_symbol = formula.name[0] < 'a' || formula.name[0] > 'z';
  const bool infix = is_symbol && formula.argument_count == 2;
  if (!infix) out += formula.name;
  if (formula.argument_count == 0) return;
  if (!infix) out += '(';
  for (int i = 0; i < formula.argument_count; ++i) {
    const Formula& argument = *formula.arguments[i];
    const bool bracket = infix && argument.argument_count == 2 && (argument.name[0] < 'a' || argument.name[0] > 'z');
    if (i > 0 && infix) out.append(" ").append(formula.name).append(" ");
    if (i > 0 && !infix) out += ", ";
    if (bracket) out += '(';
    append_formula(out, argument);
    if (bracket) out += ')';
  }
  if (!infix) out += ')';
}

/// For example `map sigmoid((x * x) + x)`.
[[gnu::cold]] inline std::string describe(Label label) {
  std::string out = label.kind;
  if (label.formula != nullptr) append_formula(out += ' ', *label.formula);
  return out;
}

}  // namespace sinter::detail
