#pragma once

// The readers of operands that are cast as a product reads them.

#include "sinter/core/strict_float.hpp"
#include "sinter/host/gemm/kernels.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::dense {
inline namespace SINTER_HOST_LOOPS {

/// Without clones, the baseline's reader also serves the wider kernels of an optimised file. It then leaves some of the
/// padding of a panel unset, which only reaches sums that are dropped.
template <class T, class R>
constexpr CastReaders<R> compile_cast_readers() {
  constexpr Reader<R> baseline = compile_reader<T, R, Isa::baseline, baseline_geometry.vector_bytes / sizeof(R)>();
  if constexpr (has_clones) {
    return {{baseline, compile_reader<T, R, Isa::avx2, avx2_geometry.vector_bytes / sizeof(R)>(),
             compile_reader<T, R, Isa::avx512, avx512_geometry.vector_bytes / sizeof(R)>()}};
  } else {
    return {{baseline, baseline, baseline}};
  }
}

/// What reads elements of type T as R.
template <class T, class R>
inline constexpr CastReaders<R> cast_readers = compile_cast_readers<T, R>();

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::dense
SINTER_STRICT_FLOAT_END
