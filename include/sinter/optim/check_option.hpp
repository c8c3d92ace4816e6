#pragma once

#include "sinter/core/errors.hpp"
#include "sinter/core/math.hpp"
#include "sinter/core/text.hpp"

namespace sinter::detail {

[[gnu::noinline]] inline void check_option(const char* operation, const char* option, double value) {
  if (math::isfinite(value) && value >= 0) return;
  fail<ValueError>({operation, ": ", option, " must be finite and at least 0, not ", value});
}

}  // namespace sinter::detail
