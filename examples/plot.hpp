#pragma once

// A line plot in plain text, which reads the same on a terminal and in a log.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <limits>
#include <string>
#include <vector>

namespace examples {

struct Curve {
  std::string name;
  /// One for each x. A value that is not finite leaves a gap.
  std::vector<float> values;
};

/// Spreads the finite values that it has seen over a number of character cells.
class PlotAxis {
 public:
  explicit PlotAxis(int cells) : cells_(cells) {}

  void include(const std::vector<float>& values) {
    for (const double value : values) {
      if (!std::isfinite(value)) continue;
      low_ = std::min(low_, value);
      high_ = std::max(high_, value);
    }
  }

  bool is_empty() const { return low_ > high_; }
  /// The label `fraction` of the way from the lowest value to the highest. One that is nearly 0 reads as 0.
  double value_at(double fraction) const {
    const double value = std::lerp(low_, high_, fraction);
    return std::abs(value) < 1e-3 * (high_ - low_) ? 0 : value;
  }
  std::size_t cell_of(double value) const {
    return high_ > low_ ? static_cast<std::size_t>(std::lround((value - low_) / (high_ - low_) * (cells_ - 1))) : 0;
  }

 private:
  int cells_;
  double low_ = std::numeric_limits<double>::infinity();
  double high_ = -std::numeric_limits<double>::infinity();
};

/// Draws each curve over `xs` with a mark of its own, and '#' where curves meet:
///
///   plot("u against x", x.to_vector(), {{"predicted", u.to_vector()}, {"exact", solution.to_vector()}});
inline void plot(const std::string& title, const std::vector<float>& xs, const std::vector<Curve>& curves) {
  constexpr int columns = 64, rows = 13, rows_per_label = 3;
  const std::string marks = "*o+x";
  PlotAxis across(columns), up(rows);
  across.include(xs);
  for (const Curve& curve : curves) up.include(curve.values);
  if (across.is_empty() || up.is_empty()) return;

  std::vector<std::string> canvas(rows, std::string(columns, ' '));
  std::printf("\n%s:", title.c_str());
  for (std::size_t number = 0; number < curves.size(); ++number) {
    const std::vector<float>& ys = curves[number].values;
    const char mark = marks[number % marks.size()];
    const auto is_drawn = [&](std::size_t i) { return std::isfinite(xs[i]) && std::isfinite(ys[i]); };
    std::printf("   %c %s", mark, curves[number].name.c_str());
    for (std::size_t to = 0; to < std::min(xs.size(), ys.size()); ++to) {
      if (!is_drawn(to)) continue;
      const std::size_t from = to > 0 && is_drawn(to - 1) ? to - 1 : to;
      for (int dot = 0; dot <= columns; ++dot) {
        const float along = static_cast<float>(dot) / columns;
        const float x = std::lerp(xs[from], xs[to], along), y = std::lerp(ys[from], ys[to], along);
        char& cell = canvas[up.cell_of(y)][across.cell_of(x)];
        cell = cell == ' ' || cell == mark ? mark : '#';
      }
    }
  }
  std::printf("%s\n", curves.size() > 1 ? "   # where they meet" : "");

  for (int row = rows - 1; row >= 0; --row) {
    std::string& line = canvas[static_cast<std::size_t>(row)];
    line.erase(line.find_last_not_of(' ') + 1);
    if (row % rows_per_label == 0) {
      std::printf("%9.3g +%s\n", up.value_at(row / (rows - 1.0)), line.c_str());
    } else {
      std::printf("%9s |%s\n", "", line.c_str());
    }
  }
  std::printf("%9s +%s\n", "", std::string(columns, '-').c_str());
  std::printf("%9s  %-*.6g%*.6g\n", "", columns / 2, across.value_at(0), columns / 2, across.value_at(1));
}

}  // namespace examples
