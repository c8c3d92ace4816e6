#pragma once

// The instructions beyond AVX-512 that multiply pairs of bfloat16, or fours of bytes, and add them up.

#include <atomic>
#include <cstdlib>
#include <string_view>

#include "sinter/host/isa.hpp"

namespace sinter::detail::host {

/// A processor that has one of them has all before it.
enum class DotIsa { none, vnni, bf16, amx };

inline DotIsa supported_dot_isa() {
#if defined(__x86_64__) && !defined(__CUDA_ARCH__)
  if (supported_isa() != Isa::avx512) return DotIsa::none;
  struct {
    unsigned a, b, c, d;
  } leaves[2] = {};
  for (unsigned i = 0; i < 2; ++i)
    asm("cpuid" : "=a"(leaves[i].a), "=b"(leaves[i].b), "=c"(leaves[i].c), "=d"(leaves[i].d) : "a"(7U), "c"(i));
  constexpr unsigned vnni_bit = 1U << 11U;
  constexpr unsigned bf16_bit = 1U << 5U;
  constexpr unsigned amx_bits = 1U << 22U | 1U << 24U | 1U << 25U;  // for bfloat16, the tiles, and for bytes
  if ((leaves[0].c & vnni_bit) == 0) return DotIsa::none;
  if (leaves[0].a == 0 || (leaves[1].a & bf16_bit) == 0) return DotIsa::vnni;
  return (leaves[0].d & amx_bits) == amx_bits ? DotIsa::amx : DotIsa::bf16;
#else
  return DotIsa::none;
#endif
}

/// Linux kills a process that uses AMX's tiles without leave, since they make every signal's frame larger. It refuses
/// before version 5.16, and where a thread's alternate signal stack is too small for them.
inline bool ask_for_amx() {
#if defined(__x86_64__) && defined(__linux__) && !defined(__CUDA_ARCH__)
  constexpr long arch_prctl = 158;
  constexpr long request_permission = 0x1023;
  constexpr long tile_data = 18;
  long result = arch_prctl;
  asm volatile("syscall" : "+a"(result) : "D"(request_permission), "S"(tile_data) : "rcx", "r11", "memory");
  return result == 0;
#else
  return false;
#endif
}

/// The ceiling that a value of SINTER_ISA sets, which `parse_isa` has accepted.
inline DotIsa parse_dot_isa(std::string_view name) {
  if (name == "amx" || name.empty()) return DotIsa::amx;
  return name == "bf16" ? DotIsa::bf16 : name == "vnni" ? DotIsa::vnni : DotIsa::none;
}

inline DotIsa usable_dot_isa(DotIsa ceiling, DotIsa supported, bool (*may_use_amx)()) {
  const DotIsa best = ceiling < supported ? ceiling : supported;
  return best == DotIsa::amx && !may_use_amx() ? DotIsa::bf16 : best;
}

/// A DotIsa, or -1 until a product first has a use for one. So no other program asks for AMX.
inline constinit ProcessWide<std::atomic<int>> chosen_dot_isa{"instructions for dot products", -1};

/// From now on, uses the best that this process may have up to `ceiling`. Returns it.
[[gnu::cold, gnu::noinline]] inline DotIsa force_dot_isa(DotIsa ceiling) {
  const DotIsa chosen = usable_dot_isa(ceiling, supported_dot_isa(), &ask_for_amx);
  chosen_dot_isa->store(static_cast<int>(chosen), std::memory_order_relaxed);
  return chosen;
}

inline DotIsa dot_isa() {
  if (isa() != Isa::avx512) return DotIsa::none;
  const int chosen = chosen_dot_isa->load(std::memory_order_relaxed);
  if (chosen >= 0) return static_cast<DotIsa>(chosen);
  const char* name = std::getenv("SINTER_ISA");  // NOLINT(concurrency-mt-unsafe)
  return force_dot_isa(parse_dot_isa(name != nullptr ? name : ""));
}

}  // namespace sinter::detail::host
