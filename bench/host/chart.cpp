// The results as SVG: for each case, a bar for each number of threads, on a logarithmic scale.

#include <algorithm>
#include <cmath>

#include "results.hpp"

namespace bench {
namespace {

constexpr int width = 900;
constexpr int top = 64;
constexpr int row_height = 16;
constexpr int label_end = 400;
constexpr double least = 0.25;
constexpr double most = 16;
constexpr const char* colours[] = {"#1f6fb2", "#e08a1e"};

int x_of(double ratio) {
  const double share = std::log(std::clamp(ratio, least, most) / least) / std::log(most / least);
  return label_end + 10 + static_cast<int>(std::lround(share * (width - label_end - 40)));
}

std::string escaped(const std::string& plain) {
  std::string text;
  for (const char letter : plain) text += letter == '<' ? "&lt;" : std::string(1, letter);
  return text;
}

void write_text(std::ostream& out, int x, int y, const char* anchor, const std::string& text,
                const char* colour = "#222") {
  out << "<text x='" << x << "' y='" << y << "' text-anchor='" << anchor << "' fill='" << colour << "'>"
      << escaped(text) << "</text>\n";
}

void write_box(std::ostream& out, int left, int right, int y, int height, const char* colour) {
  out << "<rect x='" << left << "' y='" << y << "' width='" << std::max(right - left, 1) << "' height='" << height
      << "' fill='" << colour << "'/>\n";
}

}  // namespace

void write_chart(std::ostream& out, const std::vector<Result>& results) {
  const int rows_height = row_height * static_cast<int>(results.size());
  out << "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 " << width << " " << top + rows_height + 10
      << "' font-family='sans-serif' font-size='12'>\n";
  write_box(out, 0, width, 0, top + rows_height + 10, "#fff");
  write_text(out, x_of(least), 18, "start", "Sinter's speed over the best peer's. Bars end at the edges of the scale.");
  write_text(out, x_of(least), 36, "start", "One thread", colours[0]);
  write_text(out, x_of(least) + 90, 36, "start", "Two threads", colours[1]);
  for (const char* tick : {"0.25", "0.5", "1", "2", "4", "8", "16"}) {
    const int x = x_of(std::stod(tick));
    write_text(out, x, top - 6, "middle", tick);
    write_box(out, x, x, top, rows_height, x == x_of(1) ? "#222" : "#ddd");
  }
  int y = top;
  for (const Result& result : results) {
    write_text(out, label_end, y + 12, "end", result.task.name + ", " + result.task.sizes_text());
    for (const int threads : {1, 2}) {
      const auto lead = result.lead(threads);
      if (!lead) continue;
      write_box(out, x_of(std::min(*lead, 1.0)), x_of(std::max(*lead, 1.0)), y + 6 * threads - 4, 6,
                colours[threads - 1]);
    }
    y += row_height;
  }
  out << "</svg>\n";
}

}  // namespace bench
