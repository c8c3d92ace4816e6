#pragma once

// Whether a product runs in our own kernel or in cuBLAS. It is decided here alone, by shapes and never by timing.

#include <cstdlib>
#include <string_view>

#include "sinter/core/process_state.hpp"
#include "sinter/cuda/fused/one_row_plan.hpp"
#include "sinter/cuda/fused/remembered.hpp"
#include "sinter/cuda/fused/tiling.hpp"
#include "sinter/lower/report.hpp"

namespace sinter::detail::cuda {

/// A call of cuBLAS takes at least this long, however small its product.
inline constexpr double cublas_call_cycles = 3 * reference_gpu::cycles_per_microsecond;

/// cuBLAS gives each matrix of a batch at least a block, which takes some 1,000 cycles beside some 2,000 others.
inline constexpr double cublas_matrix_cycles = 0.5;

// What other stages take at least, beyond their launch.
inline constexpr double least_map_cycles = 350;
constexpr double least_reduction_cycles(double elements) { return elements < 32768 ? 1400 : 2600; }
constexpr double least_row_cycles(Index length) { return 500 + static_cast<double>(smaller(length, 2048)); }

/// With up to `most_few_rows`, ours runs even where it saves no launch, and may take this many times as long as reading
/// the weights.
inline constexpr double few_rows_allowance = 1.3;

/// Matrices with no longer side than this fill too little of a tile of cuBLAS's, so ours takes batches of them too.
inline constexpr Index longest_tiny_side = 8;

enum class ProductSide { unread, automatic, cublas, fused };

inline constinit ProcessWide<std::atomic<ProductSide>> forced_side{"side of products", ProductSide::unread};

inline ProductSide parse_product_side(std::string_view name) {
  if (name.empty() || name == "auto") return ProductSide::automatic;
  if (name == "cublas") return ProductSide::cublas;
  if (name == "fused") return ProductSide::fused;
  fail<ValueError>(
      {"SINTER_PRODUCTS: \"", name, "\" is no way to run products. Use cublas, fused or auto, or unset it"});
}

inline ProductSide product_side() {
  if (forced_side->load(std::memory_order_relaxed) == ProductSide::unread) {
    const char* name = std::getenv("SINTER_PRODUCTS");  // NOLINT(concurrency-mt-unsafe)
    forced_side->store(parse_product_side(name != nullptr ? name : ""), std::memory_order_relaxed);
  }
  return forced_side->load(std::memory_order_relaxed);
}

/// The work that a fused stage takes the place of.
struct Replaced {
  int launches = 0;
  double cycles = 0;
  /// Of the operands that the fused stage must read anyway.
  double least_bytes = 0;
  double multiplications = 0;

  void add_stage(int count, double bytes, double least_cycles = least_map_cycles) {
    launches += count;
    cycles += count * (reference_gpu::launch + longer(least_cycles, cycles_to_move(bytes)));
  }
};

[[gnu::cold]] inline Replaced replaced_by(const FusedProblem& problem, const Tiler& tiler) {
  const auto rows = static_cast<double>(problem.matrices * problem.rows);
  const auto bytes_of = [&](const FactorSlots& factor, double elements) {
    const Operand& operand = problem.stage.operands[factor.own];
    return factor.element_size * (operand.in_memory() ? static_cast<double>(distinct_count(operand)) : elements);
  };
  Replaced replaced;
  double result_bytes = 0;
  Index result_columns = 0;
  for (int i = 0; i < problem.fusion.products.size(); ++i) {
    const ProductSlots& product = problem.fusion.products[i];
    if (!tiler.takes(product) || product.same_as >= 0) continue;
    const double left = bytes_of(product.left, rows * static_cast<double>(product.depth));
    const double right = bytes_of(product.right, static_cast<double>(product.depth * product.columns));
    const double result = rows * static_cast<double>(product.columns * product.left.element_size);
    ++replaced.launches;
    replaced.multiplications += rows * static_cast<double>(product.depth) * static_cast<double>(product.columns);
    // A product with ones stands for a sum over the rows.
    const bool is_sum = !product.left.is_computed() && !problem.stage.operands[product.left.own].in_memory();
    const double least = is_sum
                             ? reference_gpu::launch + least_reduction_cycles(0)
                             : longer(cublas_call_cycles, cublas_matrix_cycles * static_cast<double>(problem.matrices));
    const double copy = product.right.is_quantized() ? right * product.left.element_size : right;
    replaced.cycles += longer(least, reference_gpu::launch + cycles_to_move(left + copy + result));
    if (tiler.plan(i).left.is_held) {
      replaced.add_stage(product.left.launches, 2 * left,
                         product.left.work.folds > 0 ? least_row_cycles(product.depth) : least_map_cycles);
    }
    if (tiler.plan(i).right.is_held || !product.right.is_computed())
      replaced.add_stage(product.right.launches, right + copy);
    replaced.least_bytes += right + (tiler.plan(i).left.is_held ? 0 : left);
    if (product.level > 0) continue;
    result_bytes = result;
    result_columns = product.columns;
  }
  const double least = problem.is_reduction()    ? least_reduction_cycles(rows * static_cast<double>(result_columns))
                       : problem.has_row_steps() ? least_row_cycles(result_columns)
                                                 : least_map_cycles;
  replaced.add_stage(problem.fusion.other_launches, result_bytes, least);
  return replaced;
}

inline bool has_few_rows(const FusedProblem& problem) { return problem.rows <= most_few_rows && problem.matrices == 1; }

inline bool reads_quantized(const Fusion<Cuda>& fusion) {
  bool found = false;
  for (const ProductSlots& product : fusion.products) found |= product.level == 0 && product.right.is_quantized();
  return found;
}

inline bool is_batch_of_tiny_matrices(const FusedProblem& problem) {
  const ProductSlots& product = problem.fusion.products[0];
  return problem.matrices > 1 && larger(larger(problem.rows, product.depth), product.columns) <= longest_tiny_side;
}

struct ChoiceNotes {
  TileShape tile;
  /// What the tile was chosen for.
  Index rows;
  Workload workload;
  double replaced_cycles;
};
static_assert(sizeof(ChoiceNotes) == sizeof FusionChoice::notes);

inline ChoiceNotes notes_of(const FusionChoice& choice) {
  ChoiceNotes notes;
  std::memcpy(static_cast<void*>(&notes), choice.notes, sizeof notes);
  return notes;
}

/// A launch may take this many times as long as its estimate.
inline constexpr double estimate_margin = 1.12;

/// The cycles that a stage saves, if its launch has this estimate. A rider need only come close: it brings no launch,
/// and the stage that it joins decides for all.
inline double cycles_saved(const FusedProblem& problem, const Replaced& replaced, double estimate) {
  const double reading = cycles_to_move(replaced.least_bytes);
  const double launch = problem.fusion.rides ? -reference_gpu::launch / 2 : reference_gpu::launch;
  double allowed =
      has_few_rows(problem) ? longer(replaced.cycles, few_rows_allowance * (launch + reading)) : replaced.cycles;
  for (const Stage<Cuda>* rider : problem.fusion.riders) allowed += notes_of(rider->fusion->choice).replaced_cycles;
  return allowed - launch - longer(estimate * estimate_margin, reading);
}

/// It takes in as many levels of held operands as fit, and as cost no more time than the stages that they replace.
[[gnu::cold, gnu::noinline]] inline FusionChoice weigh_sides(const Stage<Cuda>& stage, bool is_forced,
                                                             int architecture) {
  const FusedProblem problem(stage);
  const Fusion<Cuda>& fusion = problem.fusion;
  if (!problem.can_run || (fusion.rides && problem.matrices > 1))
    return {.reason = "our kernel cannot take these sizes or factors"};

  const bool shares_launch = fusion.rides || fusion.riders.count > 0;
  const char* const own_reason = has_few_rows(problem)                ? "there are few rows"
                                 : is_batch_of_tiny_matrices(problem) ? "the matrices are tiny"
                                                                      : nullptr;

  SmallVector<ProductPlan> plans;
  while (plans.size() < fusion.products.size()) plans.push_back({});
  Workload beside;
  for (const Stage<Cuda>* rider : fusion.riders) beside = beside + notes_of(rider->fusion->choice).workload;
  const char* refusal = "our kernel would save no launch";

  for (auto levels = static_cast<int>(smaller(fusion.levels(), fusion.most_held_levels)); levels >= 0; --levels) {
    TileGrid grid{};
    Tiler tiler(problem, levels, architecture, grid, plans.begin(), beside);
    const Replaced replaced = replaced_by(problem, tiler);
    const char* const reason = is_forced                                ? "SINTER_PRODUCTS is fused"
                               : replaced.launches > 1 || shares_launch ? "it saves a launch"
                                                                        : own_reason;
    if (reason == nullptr) break;
    if (OneRowPlan plan; levels == fusion.levels() && plan_one_row(problem, plan)) return {levels, reason};
    refusal = "too large for our kernel";
    // Quantised weights are there to save memory, so a few rows never make a copy of them.
    const bool is_needed = is_forced || (levels == 0 && has_few_rows(problem) && reads_quantized(fusion));
    const auto pays = [&](double estimate) { return is_needed || cycles_saved(problem, replaced, estimate) > 0; };
    if (!pays(least_cycles_of(replaced.multiplications))) continue;
    const TileShape tile = tiler.best_tile();
    if (!tiler.fits() || !pays(tiler.cycles())) continue;
    FusionChoice choice{levels, reason};
    const ChoiceNotes notes{tile, problem.rows, tiler.workload(), replaced.cycles};
    std::memcpy(choice.notes, &notes, sizeof notes);
    return choice;
  }
  return {.reason = refusal};
}

template <class Device>
[[gnu::noinline]] FusionChoice choose_fusion(const Stage<Device>& stage) {
  const ProductSide side = product_side();
  if (side == ProductSide::cublas) return {.reason = "SINTER_PRODUCTS is cublas"};
  const bool is_forced = side == ProductSide::fused;
  const int architecture = gpu_of(stage.device).architecture;
  const ChoiceKey key(stage, {is_forced, architecture});
  RememberedChoice& remembered = remembered_place(key);
  if (remembered.key != key.value()) remembered = {key.value(), weigh_sides(stage, is_forced, architecture)};
  return remembered.choice;
}

}  // namespace sinter::detail::cuda
