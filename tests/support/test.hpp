#pragma once

// Every test is written once, against `Device`: Host when a C++ compiler builds it, Cuda when nvcc does.

#define DOCTEST_CONFIG_SUPER_FAST_ASSERTS
#include <doctest/doctest.h>

#include <cmath>
#include <cstddef>
#include <limits>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "sinter/core/device.hpp"

namespace sinter::test {

#ifdef __CUDACC__
using Device = Cuda;
#else
using Device = Host;
#endif
inline constexpr Device device{};
inline constexpr bool on_cuda = std::same_as<Device, Cuda>;

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

using Values = std::vector<double>;
using Sizes = std::vector<Index>;

/// The elements of a tensor or an expression, in row-major order.
template <class X>
Values values(const X& x) {
  Values out;
  for (const auto value : x.to_vector()) out.push_back(static_cast<double>(value));
  return out;
}

template <class X>
Sizes sizes(const X& x) {
  return {x.shape().begin(), x.shape().end()};
}

/// Within tolerance * (1 + |expected|). NaN matches NaN, and an infinity only itself.
inline bool is_close(double actual, double expected, double tolerance) {
  if (std::isnan(expected) || std::isnan(actual)) return std::isnan(expected) && std::isnan(actual);
  if (std::isinf(expected) || std::isinf(actual)) return actual == expected;
  return std::abs(actual - expected) <= tolerance * (1 + std::abs(expected));
}

/// Empty where the two agree, and otherwise the first difference.
inline std::string difference(const Values& actual, const Values& expected, double tolerance) {
  if (actual.size() != expected.size()) return detail::text({actual.size(), " elements, not ", expected.size()});
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (is_close(actual[i], expected[i], tolerance)) continue;
    return detail::text(
        {"element ", i, " is ", actual[i], ", not ", expected[i], " (off by ", actual[i] - expected[i], ")"});
  }
  return {};
}

inline void report(const std::string& problem, const char* file, int line) {
  INFO("called from ", std::string(file), ":", line);
  CHECK_EQ(problem, "");
}

template <class X>
void check_close(const X& x, const Values& expected, double tolerance = 1e-5, const char* file = __builtin_FILE(),
                 int line = __builtin_LINE()) {
  report(difference(values(x), expected, tolerance), file, line);
}

template <class X>
void check_equal(const X& x, const Values& expected, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  report(difference(values(x), expected, 0), file, line);
}

/// Checks that `body` throws a Kind whose message holds every one of `phrases`.
template <class Kind, class Body>
void check_throws(Body body, std::initializer_list<std::string_view> phrases, const char* file = __builtin_FILE(),
                  int line = __builtin_LINE()) {
  std::string problem = "nothing was thrown";
  try {
    body();
  } catch (const Kind& error) {
    problem.clear();
    for (const std::string_view phrase : phrases) {
      if (std::string_view(error.what()).find(phrase) != std::string_view::npos) continue;
      problem = detail::text({"no \"", phrase, "\" in: ", error.what()});
    }
  }
  report(problem, file, line);
}

}  // namespace sinter::test
