// Prints the largest error of each of the host's own maths functions: for float over all 2^32 inputs, and for double
// and functions of two numbers over a sample. It uses the best instruction set, or the one that SINTER_ISA names.
//
//   g++ -std=c++20 -O2 -I include -I tests tests/reference/measure_ulps.cpp -o measure_ulps
//   ./measure_ulps [n [name...]]      takes only every nth block of 1024 consecutive floats, and only these functions

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "reference/ulps.hpp"

namespace {

using namespace sinter::test;
namespace math = sinter::detail::math;
using sinter::detail::host::best_clone;

constexpr int sampled_blocks = 2000;

// Calling the C library for every float would take an hour. So each block gets a cheap estimate of its reference, right
// to a thousandth of an ULP, and the C library decides wherever that estimate is missing or points to a new record.

/// A parabola through three points of the block, if it also meets two others.
bool interpolate(const Function<float>& function, const Block<float>& in, Block<double>& out) {
  const auto exact = [&](int i) { return std::clamp(function.reference(in[i]), -0x1p128, 0x1p128); };
  constexpr int last = block_size - 1;
  constexpr int middle = block_size / 2;
  const double first = exact(0);
  const double end = exact(last);
  const double slope = (exact(middle) - first) / middle;
  const double bend = ((end - first) / last - slope) / (last - middle);
  for (int i = 0; i < block_size; ++i) out[i] = first + i * (slope + (i - middle) * bend);
  if (std::isnan(first) || std::isnan(end)) return std::isnan(first) && std::isnan(end);
  const bool rises_in_steps = function.bound == 0;  // Only those that round to whole numbers are exact.
  if (rises_in_steps && std::abs(first) < 0x1p23) return first == end;
  const double least = first * end > 0 ? std::min(std::abs(first), std::abs(end)) : 0;
  const double tolerance = std::max<double>(least, function.least_scale) * 0x1p-35;
  return std::abs(out[217] - exact(217)) < tolerance && std::abs(out[806] - exact(806)) < tolerance;
}

/// Large angles are too far apart to interpolate, but evenly spaced: turn the first one by multiples of the spacing.
void rotate(bool sine, const Block<float>& in, Block<double>& out) {
  static double spacing = 0;
  static Block<double> sines;
  static Block<double> cosines;
  const double first = in[0];
  if (in[1] - first != spacing) {
    spacing = in[1] - first;
    for (int i = 0; i < block_size; ++i) sines[i] = std::sin(i * spacing);
    for (int i = 0; i < block_size; ++i) cosines[i] = std::cos(i * spacing);
  }
  const double along = sine ? std::sin(first) : std::cos(first);
  const double across = sine ? std::cos(first) : -std::sin(first);
  for (int i = 0; i < block_size; ++i) out[i] = along * cosines[i] + across * sines[i];
  for (int i = 0; i < block_size; ++i) {
    if (std::abs(out[i]) < 1e-4) out[i] = sine ? std::sin(double{in[i]}) : std::cos(double{in[i]});
  }
}

bool estimate(const Function<float>& function, const Block<float>& in, Block<double>& out) {
  const std::string_view name = function.name;
  if (!std::isfinite(in[0])) return false;
  if ((name != "sin" && name != "cos" && name != "tan") || std::abs(in[0]) < 1) return interpolate(function, in, out);
  rotate(name != "cos", in, out);
  if (name == "tan") {
    Block<double> cosines;
    rotate(false, in, cosines);
    for (int i = 0; i < block_size; ++i) out[i] /= cosines[i];
  }
  return true;
}

/// Counts the results that are further than `record` ULPs from their estimate.
struct CountSuspects {
  SINTER_HOST_FN static void run(const float* actual, const double* expected, double least_scale, double record,
                                 int* count) {
    std::uint64_t suspects = 0;
    for (int i = 0; i < block_size; ++i) {
      const double value = math::maximum(math::minimum<double>(actual[i], 0x1p128), -0x1p128);
      const double scale = math::maximum(math::abs(expected[i]), least_scale);
      const double unit = math::from_bits<double>(math::to_bits(scale) & math::to_bits(HUGE_VAL)) * 0x1p-23;
      const double distance = math::select(math::isnan(value), math::select(math::isnan(expected[i]), 0.0, value),
                                           math::abs(value - expected[i]));
      suspects +=
          math::select<std::uint64_t>(distance <= record * math::select(math::isnan(unit * scale), 0.0, unit), 0, 1);
    }
    *count = static_cast<int>(suspects);
  }
};

Worst sweep(const Function<float>& function, std::uint64_t step) {
  const auto count_suspects = best_clone<CountSuspects, const float*, const double*, double, double, int*>();
  Worst worst = worst_of_sample(function, 1000);  // a first record, so that few blocks beat it
  Block<float> in;
  Block<float> out;
  Block<double> expected;
  for (std::uint64_t first = 0; first < (std::uint64_t{1} << 32); first += step * block_size) {
    for (int i = 0; i < block_size; ++i) in[i] = math::from_bits<float>(static_cast<std::uint32_t>(first) + i);
    int suspects = 1;
    if (estimate(function, in, expected)) {
      function.evaluate(in, out);
      count_suspects(out.data(), expected.data(), function.least_scale, worst.error * 1.001, &suspects);
    }
    if (suspects > 0) measure(function, in, worst);
  }
  return worst;
}

bool report(const char* type, const char* name, Worst worst, double bound) {
  std::printf("%-7s %-11s %5.2f ULP at %.9g%s\n", type, name, worst.error, worst.input,
              worst.error > bound ? ", which is above its bound" : "");
  static_cast<void>(std::fflush(stdout));
  return worst.error <= bound;
}

}  // namespace

int main(int count, char** arguments) {
  const std::uint64_t step = count > 1 ? std::max(std::strtoull(arguments[1], nullptr, 10), 1ULL) : 1;
  const auto is_wanted = [&](std::string_view name) {
    return count <= 2 || std::find(arguments + 2, arguments + count, name) != arguments + count;
  };
  bool within = true;
  for (const auto& function : own_functions<float>()) {
    if (is_wanted(function.name)) within &= report("float", function.name, sweep(function, step), function.bound);
  }
  if (is_wanted("pow")) within &= report("float", "pow", worst_of_pow(sampled_blocks * block_size), pow_bound);
  const auto sample = [&](const char* type, const auto& functions) {
    for (const auto& function : functions) {
      if (!is_wanted(function.name)) continue;
      within &= report(type, function.name, worst_of_sample(function, sampled_blocks), function.bound);
    }
  };
  sample("float", own_functions_of_two<float>());
  sample("double", own_functions<double>());
  sample("double", own_functions_of_two<double>());
  return within ? EXIT_SUCCESS : EXIT_FAILURE;
}
