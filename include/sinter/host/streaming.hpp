#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>

#include "sinter/host/map_kernel.hpp"
#include "sinter/host/vectors.hpp"
#include "sinter/lower/overlap.hpp"

// A result that is too large for the caches is written past them, which saves reading each line before it is replaced.
// Kernels know nothing of it: they fill a small buffer, which is then streamed out.

namespace sinter::detail::host {

/// The smallest result that is streamed, or 0 before the first use. Tests lower it.
inline constinit std::atomic<Index> least_streamed_bytes{0};

/// Streaming is measured to pay only on AMD's processors. One core of Intel's servers is known to stream slowly.
inline bool is_worth_streaming([[maybe_unused]] Index bytes) {
#if defined(__x86_64__) && !defined(__CUDA_ARCH__)
  Index least = least_streamed_bytes.load(std::memory_order_relaxed);
  if (least == 0) {
    __builtin_cpu_init();
    least = __builtin_cpu_is("amd") ? streamed_result_bytes : INT64_MAX;
    least_streamed_bytes.store(least, std::memory_order_relaxed);
  }
  return bytes >= least && isa() != Isa::baseline;
#else
  return false;
#endif
}

#if defined(__x86_64__) && !defined(__CUDA_ARCH__)

/// `to` and `bytes` are multiples of 4. It fetches as many bytes from `ahead`, so that reading goes on meanwhile.
[[gnu::noinline]] SINTER_TARGET_AVX2 inline void stream_out(char* to, const char* from, Index bytes,
                                                            std::uintptr_t ahead) {
  const auto stream_word = [&](Index at) {
    std::uint32_t word = 0;
    std::memcpy(&word, from + at, sizeof word);
    asm volatile("movnti %1, (%0)" : : "r"(to + at), "r"(word) : "memory");
  };
  Index done = 0;
  for (; done < bytes && reinterpret_cast<std::uintptr_t>(to + done) % 64 != 0; done += 4) stream_word(done);
  for (; done + 64 <= bytes; done += 64) {
    prefetch(ahead + done);
    SINTER_UNROLL(2)
    for (Index half = done; half < done + 64; half += 32) {
      Simd<float, 8>::Vector vector;
      std::memcpy(&vector, from + half, sizeof vector);
      asm volatile("vmovntps %1, (%0)" : : "r"(to + half), "x"(vector) : "memory");
    }
  }
  for (; done < bytes; done += 4) stream_word(done);
}

/// Streamed stores are otherwise not ordered with what tells another thread of them.
inline void finish_streaming() { asm volatile("sfence" : : : "memory"); }

#else

inline void stream_out(char* to, const char* from, Index bytes, std::uintptr_t /*ahead*/) {
  std::memcpy(to, from, static_cast<std::size_t>(bytes));
}
inline void finish_streaming() {}

#endif

/// The one operand that comes from memory, if the target should be streamed, or else null. With more of them, or with
/// much arithmetic, taking turns with the buffer costs more than streaming saves.
[[gnu::noinline]] inline const Operand* source_to_stream_from(OperandList operands, OperandList targets) {
  const Operand& target = targets[0];
  const Index count = target.shape.count();
  if (targets.count > 1 || target.element_size < 4 || !is_worth_streaming(count * target.element_size)) return nullptr;
  const Operand* source = nullptr;
  for (const Operand& operand : operands) {
    if (overlap(operand, target)) return nullptr;
    if (!operand.in_memory() || distinct_count(operand) * small_operand_ratio < count) continue;
    if (source != nullptr && !in_step(*source, operand)) return nullptr;
    source = &operand;
  }
  return source != nullptr && source->source == Source::memory ? source : nullptr;
}

/// A map kernel's call, on rows of at least `map_lanes` columns. Whoever runs it ends with `finish_streaming`.
struct StreamedMap {
  const MapKernel& kernel;
  Scalars scalars;
  const Stream* inputs;
  /// Room for the inputs, and for one stream more.
  Stream* moved;
  Stream target;
  /// While a chunk is written, the next one of this input is read.
  Stream fetched;

  [[gnu::noinline]] void run(Index rows, Index columns) const {
    const Index size = target.step;
    const Index chunk = streamed_chunk_bytes / size;
    const Index rows_at_once = target.row_step == columns * size ? larger(chunk / columns, 1) : 1;
    moved[kernel.input_count].data = nullptr;
    for (Index row = 0; row < rows; row += rows_at_once) {
      for (Index column = 0, count = 0; column < columns; column += count) {
        // Chunks after the first begin on a line, and the last takes what would be too little for a block.
        count = chunk - static_cast<Index>(reinterpret_cast<std::uintptr_t>(element(target, row, column)) % 64) / size;
        if (columns - column < count + map_lanes) count = columns - column;
        run_chunk(row, smaller(rows_at_once, rows - row), column, count);
      }
    }
  }

 private:
  static char* element(const Stream& stream, Index row, Index column) {
    return stream.data + row * stream.row_step + column * stream.step;
  }

  void run_chunk(Index row, Index rows, Index column, Index columns) const {
    for (int i = 0; i < kernel.input_count; ++i) {
      moved[i] = inputs[i];
      moved[i].data = is_scalar(scalars, i) ? element(inputs[i], 0, row) : element(inputs[i], row, column);
    }
    alignas(64) char buffer[2 * streamed_chunk_bytes];
    const Stream output{buffer, target.step, columns * target.step};
    kernel.run(moved, &output, rows, columns);
    stream_out(element(target, row, column), buffer, rows * output.row_step,
               reinterpret_cast<std::uintptr_t>(element(fetched, row, column)) + streamed_chunk_bytes);
  }
};

}  // namespace sinter::detail::host
