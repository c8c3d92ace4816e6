#pragma once

// A case is one computation at one size. Several contenders implement it, on the same inputs.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace bench {

struct Size {
  std::int64_t rows;
  std::int64_t columns;
};

/// In the second cache, in the third with rows that are no multiple of a vector, and in memory.
inline constexpr Size matrix_sizes[] = {{64, 1024}, {1000, 1001}, {8192, 1024}};
/// Long rows, the rows of an attention, and those of a classifier.
inline constexpr Size row_sizes[] = {{64, 1024}, {4096, 1000}, {1024, 128}, {1024, 10}};

/// The two-layer network: the batch, and the widths of its layers.
inline constexpr int batch = 64;
inline constexpr int inputs = 1000;
inline constexpr int hidden = 100;
inline constexpr int outputs = 10;

struct Run {
  std::function<void()> step;
  /// After one step: the result in row-major order, which must agree between contenders.
  std::function<std::vector<float>()> result;
};

void add(const std::string& name, Size size, const std::string& contender, std::function<Run(Size)> prepare);

template <std::size_t Count>
void add(const std::string& name, const Size (&sizes)[Count], const std::string& contender,
         const std::function<Run(Size)>& prepare) {
  for (const Size size : sizes) add(name, size, contender, prepare);
}

/// Seeded values between -scale and scale.
std::vector<float> values(int seed, std::int64_t count, float scale = 1);

void add_sinter_stages();
void add_sinter_rows();
void add_eigen();

}  // namespace bench
