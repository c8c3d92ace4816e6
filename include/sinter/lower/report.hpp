#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

#include "sinter/lower/stage.hpp"

// What `explain` and SINTER_TRACE say of a stage.

namespace sinter::detail {

[[gnu::cold, gnu::noinline]] inline bool is_switched_on(const char* variable) {
  const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr && value[0] != '\0' && value[0] != '0';
}

/// Whether SINTER_TRACE asks for each stage to be printed as it runs.
inline bool is_tracing() {
  static const bool tracing = is_switched_on("SINTER_TRACE");
  return tracing;
}

/// The bytes that a stage has to move for these operands, each distinct one once.
[[gnu::cold, gnu::noinline]] inline Index bytes_moved(OperandList operands) {
  Index bytes = 0;
  for (const Operand& operand : operands) {
    bool counted = !operand.in_memory();
    for (const Operand* earlier = operands.first; earlier != &operand; ++earlier) counted |= *earlier == operand;
    if (counted) continue;
    const bool is_picked = operand.source == Source::gathered && operand.shift_count == 0;
    const Index picks = is_picked ? distinct_count((&operand)[-1]) : 1;
    bytes += distinct_count(operand) * smaller(picks, larger(operand.length, 1)) * operand.element_size;
  }
  return bytes;
}

/// The formula of a stage, in which equal operands share a letter.
[[gnu::cold, gnu::noinline]] inline std::string describe(Label label, OperandList operands) {
  SmallVector<int> first_equal;
  for (const Operand& operand : operands) {
    int first = 0;
    while (operands[first] != operand) ++first;
    first_equal.push_back(first);
  }
  return describe(label, first_equal.begin());
}

}  // namespace sinter::detail
