#pragma once

#include <cstring>

#include "sinter/core/float_mode.hpp"
#include "sinter/host/convolution/depthwise.hpp"
#include "sinter/host/convolution/direct.hpp"
#include "sinter/host/convolution/weight_sums.hpp"
#include "sinter/host/convolution/winograd.hpp"
#include "sinter/stages/convolution.hpp"

// Only the map after a convolution is compiled for each expression. The rest is compiled for float and for double.

namespace sinter::detail {
namespace host::convolution {

template <class R>
Strided<R> strided(const Operand& operand) {
  const Index* strides = operand.strides.dims(4).values;
  return {reinterpret_cast<const R*>(operand.address()), {strides[0], strides[1], strides[2], strides[3]}};
}

inline namespace SINTER_HOST_LOOPS {

/// The elements of a factor in the type of the sums, for as long as it lives.
template <class R>
class Factor {
 public:
  /// `widen` converts the factor's elements, or is null where they are of type R.
  [[gnu::noinline]] Factor(Operand factor, const MapKernel* widen)
      : copy_(widen != nullptr ? static_cast<std::size_t>(factor.shape.count()) * sizeof(R) : 0) {
    Operand widened = widen != nullptr ? dense_operand(nullptr, copy_.data(), factor.shape, sizeof(R)) : factor;
    if (widen != nullptr && factor.shape.count() > 0) run_map(*widen, {&factor, 1}, {&widened, 1}, factor.shape, {});
    elements = strided<R>(widened);
  }

  Strided<R> elements;

 private:
  Scratch copy_;
};

template <class R>
[[gnu::noinline]] void correlate(const Correlation<R>& work, const ResultMap& map) {
  if (work.depth() == 0) {
    const R zero = 0;
    const Blocks blocks = work.blocks(tuning::least_block_positions);
    for (Index i = 0; i < blocks.count(); ++i)
      map.run(blocks[i], {0, work.groups * work.outputs}, Strided<R>{&zero, {}});
    return;
  }
  if constexpr (std::same_as<R, float>) {
    if (suits_winograd(work)) return WinogradCorrelation<R>(work, map).run();
  }
  if (suits_depthwise(work)) return correlate_depthwise(work, map);
  DirectCorrelation<R>(work, map).run();
}

template <class R>
void compute_input(const ConvolutionStage<Host>& stage, const Strided<R>& weight, const Strided<R>& output,
                   const MapKernel& kernel) {
  const ConvolutionProblem& problem = stage.problem;
  const Index strides[] = {problem.windows[0].stride, problem.windows[1].stride};
  for (Index row = 0; row < smaller(strides[0], problem.input_size[0]); ++row) {
    for (Index column = 0; column < smaller(strides[1], problem.input_size[1]); ++column) {
      ResultMap map(kernel, stage.map());
      map.take_every(row_axis, row, strides[0]);
      map.take_every(last_axis, column, strides[1]);
      correlate(transposed_correlation(problem, weight, output, {row, column}), map);
    }
  }
}

/// These sums are few, and finished only with the last image. So the map runs on all of them at the end.
template <class R>
void compute_weight(const ConvolutionStage<Host>& stage, const Strided<R>& input, const Strided<R>& output,
                    const MapKernel& kernel) {
  const std::size_t bytes = static_cast<std::size_t>(stage.shape.count()) * sizeof(R);
  const Scratch sums(bytes);
  std::memset(sums.data(), 0, bytes);
  if (stage.problem.batch > 0) {
    WeightSums<R>::add(forward_correlation(stage.problem, input, {}), output, static_cast<R*>(sums.data()));
  }
  stage.folded[0] = dense_operand(nullptr, sums.data(), stage.shape, sizeof(R));
  run_map(kernel, stage.map().operands, stage.targets, stage.shape, {});
  set_step(stage.folded[0], 0);
}

template <ConvolutionPart Result, class R>
const char* method_of(const ConvolutionProblem& problem, const Strided<R>& first, const Strided<R>& second) {
  if (Result == ConvolutionPart::weight) return "SIMD, dot products with staged windows";
  const Correlation<R> work = Result == ConvolutionPart::output
                                  ? forward_correlation(problem, first, second)
                                  : transposed_correlation(problem, first, second, {0, 0});
  if (suits_winograd(work)) return "SIMD, Winograd's F(4 x 4, 3 x 3)";
  return suits_depthwise(work) ? "SIMD, depthwise rows" : "SIMD micro-kernel on staged windows";
}

template <ConvolutionPart Result, class R>
[[gnu::noinline]] void compute(const ConvolutionStage<Host>& stage, const MapKernel& kernel, const MapKernel* widen) {
  const Factor<R> first(stage.factor(0), widen);
  const Factor<R> second(stage.factor(1), widen);
  const FlushToZero flushing;
  if constexpr (Result == ConvolutionPart::output) {
    correlate(forward_correlation(stage.problem, first.elements, second.elements), ResultMap(kernel, stage.map()));
  } else if constexpr (Result == ConvolutionPart::input) {
    compute_input(stage, first.elements, second.elements, kernel);
  } else {
    compute_weight(stage, first.elements, second.elements, kernel);
  }
}

template <ConvolutionPart Result, class R>
[[gnu::noinline]] void convolve(const ConvolutionStage<Host>& stage, const MapKernel& kernel, const MapKernel* widen) {
  if (stage.reporting.note != nullptr &&
      stage.reporting.say({method_of<Result>(stage.problem, strided<R>(stage.factor(0)), strided<R>(stage.factor(1)))}))
    return;
  expect_scratch_for_copies(stage);
  submit([&own = kept(stage), &after = kept(kernel), before = widen != nullptr ? &kept(*widen) : nullptr] {
    compute<Result, R>(own, after, before);
  });
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace host::convolution

template <>
struct ConvolutionKernels<Host> {
  template <ConvolutionPart Result, class T, class Tree, class Outputs>
  static void launch(const Stage<Host>& stage) {
    const auto& convolution = static_cast<const ConvolutionStage<Host>&>(stage);
    const auto lanes = host::lanes_of(*static_cast<const Tree*>(stage.tree));
    const host::MapKernel after = host::map_kernel<Tree, Outputs>.on(&lanes);
    if constexpr (Half<T>) {
      const auto widening_lanes = host::lanes_of(Input<T>{});
      const host::MapKernel widen = host::map_kernel<Input<T>, Pack<float>>.on(&widening_lanes);
      host::convolution::convolve<Result, float>(convolution, after, &widen);
    } else {
      host::convolution::convolve<Result, T>(convolution, after, nullptr);
    }
  }
};

}  // namespace sinter::detail
