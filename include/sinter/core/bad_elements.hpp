#pragma once

#include <string>

#include "sinter/core/errors.hpp"

// Errors in the elements of a tensor. Host throws them at once; a GPU reports them, and the next wait throws.

namespace sinter::detail {

/// Why a row of weights gives no draw, or cannot be quantised. A kernel leaves these in place of an index, so they are
/// negative.
inline constexpr Index all_weights_zero = -1;
inline constexpr Index weight_out_of_range = -2;
inline constexpr Index weight_not_finite = -3;

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_on_weights(Index reason, Index row,
                                                                   const std::string& more = {}) {
  if (reason == weight_not_finite) {
    fail<ValueError>({"quantize: weights must be finite, but NaN or infinity is in row ", row, more});
  }
  fail<ValueError>({"multinomial: ",
                    reason == all_weights_zero ? "a row needs a weight above zero, but all are zero"
                                               : "weights must be finite and not negative, but a bad one is",
                    " in row ", row, more});
}

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_on_key_count(Index count, Index keys,
                                                                     const std::string& more = {}) {
  fail<IndexError>({"attention: a key count must be from 0 to the ", keys, " keys of k, not ", count, more});
}

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_on_length(const char* module, Index length, Index steps,
                                                                  const std::string& more = {}) {
  fail<IndexError>({module, ": a length must be from 0 to the ", steps, " steps of the input, not ", length, more});
}

}  // namespace sinter::detail
