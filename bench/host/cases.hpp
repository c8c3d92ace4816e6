#pragma once

// A case is one computation at one size. Several contenders implement it, on the same inputs.

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "../values.hpp"

namespace bench {

struct Case {
  std::string name;
  std::vector<Index> sizes;
  /// What limits it: the bytes that it must read and write, or else the operations of its products.
  double bytes = 0;
  double flops = 0;
  /// Whether Sinter also runs it with the first size ten times as large.
  bool grows = false;
  /// Such a case also runs in PyTorch with channels last, but not in torch.compile.
  bool has_convolutions = false;
  /// The loops were not tuned on it.
  bool is_held_back = false;

  /// A name may end in "in double", "in bfloat16" or "in 8 bits". These are the parts before and after.
  std::string formula() const { return name.substr(0, name.find(" in ")); }
  std::string precision() const { return name == formula() ? "float" : name.substr(formula().size() + 4); }
  bool trains() const { return name.ends_with(" step") || name.ends_with("backward") || name.ends_with("update"); }

  std::string sizes_text() const;
  Case ten_times() const;
};

std::vector<Case> catalogue();

/// The sizes of a case that is one convolution, by name. inputs.py reads them in the same way.
struct ConvolutionSizes {
  explicit ConvolutionSizes(const std::vector<Index>& s)
      : batch(s[0]), inputs(s[1]), outputs(s[2]), side(s[3]), kernel(s[4]), stride(s[5]), padding((kernel - 1) / 2) {}

  Index output_side() const { return (side + 2 * padding - kernel) / stride + 1; }

  Index batch, inputs, outputs, side, kernel, stride, padding;
};

/// A contender that is ready for a case. It is empty if the contender does not have the case.
struct Run {
  std::function<double(Index steps)> seconds_for;
  /// Called once, before any timing: the result in row-major order, which must agree between contenders.
  std::function<std::vector<float>()> result;
  /// Of Sinter's, where it has one: the same as a replay.
  std::function<Run()> captured = {};
};

template <class Step>
std::function<double(Index)> timing(Step step) {
  return [step](Index steps) mutable {
    const auto start = std::chrono::steady_clock::now();
    for (Index turn = 0; turn < steps; ++turn) {
      step();
      asm volatile("" ::: "memory");
    }
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
}

/// The same run, with `set_up` before each use: contenders take turns with settings that are global.
inline Run after(const std::function<void()>& set_up, const Run& run) {
  if (!run.seconds_for) return {};
  return {[=](Index steps) { return set_up(), run.seconds_for(steps); }, [=] { return set_up(), run.result(); }};
}

}  // namespace bench
