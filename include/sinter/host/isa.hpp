#pragma once

#include <atomic>
#include <cstdlib>
#include <string_view>

#include "sinter/core/attributes.hpp"
#include "sinter/core/errors.hpp"
#include "sinter/core/process_state.hpp"

#define SINTER_PRAGMA(words) _Pragma(#words)

// SINTER_SIMD_LOOP promises that the iterations of the next loop are independent. Give that loop a constant trip count.
// SINTER_UNROLL(n) unrolls the next loop n times.
#ifdef __clang__
// A loop that must stay scalar is no fault. The warning comes from the optimiser, so a pop would bring it back.
#pragma clang diagnostic ignored "-Wpass-failed"
#define SINTER_SIMD_LOOP SINTER_PRAGMA(clang loop vectorize(assume_safety))
#define SINTER_UNROLL(count) SINTER_PRAGMA(unroll count)
#else
#define SINTER_SIMD_LOOP SINTER_PRAGMA(GCC ivdep)
#define SINTER_UNROLL(count) SINTER_PRAGMA(GCC unroll count)
#endif

// The inline namespace of all loops. It keeps the linker from handing unoptimised copies to optimised files.
#ifdef __OPTIMIZE__
#define SINTER_HOST_LOOPS optimised
#else
#define SINTER_HOST_LOOPS unoptimised
#endif

#if !defined(__x86_64__)
#define SINTER_TARGET_AVX2
#define SINTER_TARGET_AVX512
#else
#define SINTER_TARGET_AVX2 __attribute__((target("avx2,fma")))
#ifdef __clang__
#define SINTER_TARGET_AVX512 __attribute__((target("avx512f,avx512vl,avx512dq,avx512bw,fma"), min_vector_width(512)))
#else
#define SINTER_TARGET_AVX512 __attribute__((target("avx512f,avx512vl,avx512dq,avx512bw,fma,prefer-vector-width=512")))
#endif
#endif

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host {

/// The instruction sets that loops are compiled for. Off x86-64 there is only the baseline.
enum class Isa { baseline, avx2, avx512 };

inline Isa supported_isa() {
#if defined(__x86_64__) && !defined(__CUDA_ARCH__)
  // F16C comes with AVX2 unless a hypervisor hides it. Not every compiler's __builtin_cpu_supports knows it.
  constexpr unsigned f16c_bit = 1U << 29U;
  unsigned leaf = 1;
  unsigned features = 0;
  asm("cpuid" : "+a"(leaf), "+c"(features) : : "rbx", "rdx");
  if ((features & f16c_bit) == 0) return Isa::baseline;
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::baseline;
  const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                    __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  return wide ? Isa::avx512 : Isa::avx2;
#else
  return Isa::baseline;
#endif
}

/// The ceiling that a value of SINTER_ISA sets.
inline Isa parse_isa(std::string_view name) {
  if (name == "baseline") return Isa::baseline;
  if (name == "avx2") return Isa::avx2;
  if (name == "avx512" || name == "vnni" || name == "bf16" || name == "amx" || name.empty()) return Isa::avx512;
  fail<ValueError>({"SINTER_ISA: \"", name,
                    "\" is not an instruction set. Use baseline, avx2, avx512, vnni, bf16 or amx, ", "or unset it"});
}

/// An Isa, or -1 before the first use.
inline constinit ProcessWide<std::atomic<int>> chosen_isa{"instruction set", -1};

/// From now on, uses the best instruction set that this CPU has up to `ceiling`. Returns it.
inline Isa force_isa(Isa ceiling) {
  const Isa supported = supported_isa();
  const Isa chosen = ceiling < supported ? ceiling : supported;
  chosen_isa->store(static_cast<int>(chosen), std::memory_order_relaxed);
  return chosen;
}

[[gnu::cold, gnu::noinline]] inline Isa choose_isa() {
  const char* name = std::getenv("SINTER_ISA");  // NOLINT(concurrency-mt-unsafe)
  return force_isa(parse_isa(name != nullptr ? name : ""));
}

inline Isa isa() {
  const int chosen = chosen_isa->load(std::memory_order_relaxed);
  return chosen >= 0 ? static_cast<Isa>(chosen) : choose_isa();
}

/// One loop, compiled for each instruction set.
template <class Function>
struct Clones {
  Function* best() const { return for_isa[static_cast<int>(isa())]; }

  Function* for_isa[3];
};

inline namespace SINTER_HOST_LOOPS {

/// Nothing vectorises without optimisation, so clones would only cost compile time.
#if defined(__x86_64__) && defined(__OPTIMIZE__)
inline constexpr bool has_clones = true;
#else
inline constexpr bool has_clones = false;
#endif

template <class Loop, class... Args>
__attribute__((flatten)) void run_baseline(Args... args) {
  Loop::run(static_cast<Args&&>(args)...);
}

template <class Loop, class... Args>
SINTER_TARGET_AVX2 __attribute__((flatten)) void run_avx2(Args... args) {
  Loop::run(static_cast<Args&&>(args)...);
}

template <class Loop, class... Args>
SINTER_TARGET_AVX512 __attribute__((flatten)) void run_avx512(Args... args) {
  Loop::run(static_cast<Args&&>(args)...);
}

template <class Loop, class... Args>
constexpr Clones<void(Args...)> compile_clones(void (* /*signature*/)(Args...)) {
  if constexpr (has_clones) {
    return {{&run_baseline<Loop, Args...>, &run_avx2<Loop, Args...>, &run_avx512<Loop, Args...>}};
  } else {
    return {{&run_baseline<Loop, Args...>, &run_baseline<Loop, Args...>, &run_baseline<Loop, Args...>}};
  }
}

/// `Loop::run`, which must be static and SINTER_HOST_FN, compiled for each instruction set.
template <class Loop>
inline constexpr auto clones_of = compile_clones<Loop>(decltype(&Loop::run){});

/// The clone for the instruction set in use.
template <class Loop, class... Args>
auto best_clone() -> void (*)(Args...) {
  static constexpr Clones<void(Args...)> clones = compile_clones<Loop>(static_cast<void (*)(Args...)>(nullptr));
  return clones.best();
}

/// As best_clone, for a loop that AVX-512 would not speed up enough to be worth compiling for it.
template <class Loop, class... Args>
auto narrow_clone() -> void (*)(Args...) {
  if constexpr (has_clones) {
    if (isa() != Isa::baseline) return &run_avx2<Loop, Args...>;
  }
  return &run_baseline<Loop, Args...>;
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host
SINTER_STRICT_FLOAT_END
