// Writes the .npy files, good and bad, that the digits program is tried on.

#include <cmath>
#include <cstdint>
#include <string>

#include "sinter/npy.hpp"

using namespace sinter;

/// A vector of `value(row)`, and below a matrix of `value(row, column)`.
template <class T>
void write(const std::string& name, Index rows, auto value) {
  const Tensor table = empty<T>({rows});
  for (Index row = 0; row < rows; ++row) table(row) = static_cast<T>(value(row));
  save_npy(name + ".npy", table);
}

template <class T>
void write(const std::string& name, Index rows, Index columns, auto value) {
  const Tensor table = empty<T>({rows, columns});
  for (Index i = 0; i < rows * columns; ++i) table.data()[i] = static_cast<T>(value(i / columns, i % columns));
  save_npy(name + ".npy", table);
}

int main() {
  // Three classes, sorted. Only a tiny column and one with a huge offset tell them apart; the rest mislead.
  constexpr Index rows = 150;
  const auto class_of = [](Index row) { return row / 50; };
  write<double>("features", rows, 4, [&](Index row, Index column) {
    const double noise = std::sin(static_cast<double>(row * 37 + column * 11));
    const double values[] = {1e-60 * ((class_of(row) == 1) + 0.1 * noise), 1e12 + (class_of(row) == 2) + 0.1 * noise,
                             1e200 * noise, 7};
    return values[column];
  });
  write<std::int32_t>("labels", rows, [&](Index row) { return 5 + 1'000'000 * class_of(row); });

  // The same classes in 2 x 2 images, with the labels as a column.
  const Tensor images = empty<std::uint8_t>({rows, 2, 2});
  for (Index i = 0; i < rows * 4; ++i) images.data()[i] = i % 4 == class_of(i / 4) ? 255 : 0;
  save_npy("images.npy", images);
  write<float>("column", rows, 1, [&](Index row, Index /*column*/) { return class_of(row); });

  write<std::int32_t>("short", rows - 1, class_of);
  write<std::int32_t>("negative", rows, [&](Index row) { return class_of(row) - 1; });
  write<std::int32_t>("constant", rows, [](Index /*row*/) { return 3; });
  write<double>("fractional", rows, [](Index row) { return row == 7 ? 0.5 : 1; });
  write<double>("holed", rows, 2, [](Index row, Index column) { return row == 9 && column == 1 ? NAN : 1; });
  write<double>("few_features", 4, 2, [](Index row, Index column) { return row + column; });
  write<std::int32_t>("few_labels", 4, [](Index row) { return row % 2; });
}
