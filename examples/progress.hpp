#pragma once

// How long a training example runs, and how far it has come.

#include <unistd.h>

#include <charconv>
#include <cstdio>
#include <string>
#include <type_traits>

#include "choose_device.hpp"

namespace examples {

/// The N of `--steps N`, or `usual` where there are no arguments.
inline sinter::Index step_count(const Arguments& arguments, sinter::Index usual) {
  if (arguments.empty()) return usual;
  if (arguments.size() == 2 && arguments[0] == "--steps") {
    const char* end = arguments[1].data() + arguments[1].size();
    sinter::Index steps = 0;
    if (std::from_chars(arguments[1].data(), end, steps).ptr == end && steps > 0) return steps;
  }
  throw sinter::ValueError("the arguments are [--cpu | --gpu] [--steps N], where N is a whole number from 1 up");
}

/// On a terminal, one line that is redrawn. In a file or a pipe, a line for each fifth of the run.
class ProgressBar {
 public:
  /// `figure` names what `advance` is given. A resumed run starts with some steps done.
  explicit ProgressBar(sinter::Index steps, const char* figure = "loss", sinter::Index steps_done = 0)
      : steps_(steps), step_(steps_done), figure_(figure) {}

  bool done() const { return step_ >= steps_; }
  /// From 0 to 1.
  double fraction() const { return static_cast<double>(step_) / static_cast<double>(steps_); }

  /// Counts a step. The figure is a number or a tensor, which is read only to draw it, since that waits for a GPU.
  template <class Figure>
  void advance(const Figure& figure) {
    ++step_;
    const int mark = static_cast<int>(fraction() * (on_terminal_ ? 100 : 5));
    if (mark == last_mark_) return;
    last_mark_ = mark;
    if constexpr (std::is_arithmetic_v<Figure>) {
      draw(figure);
    } else {
      draw(figure.item());
    }
  }

 private:
  static constexpr int width = 30;

  void draw(double figure) const {
    std::string bar(static_cast<std::size_t>(fraction() * width), '#');
    bar.resize(width, '.');
    const std::string step = std::to_string(step_), steps = std::to_string(steps_);
    std::printf("[%s] step %*s of %s, %s %#9.4g%c", bar.c_str(), static_cast<int>(steps.size()), step.c_str(),
                steps.c_str(), figure_, figure, on_terminal_ && !done() ? '\r' : '\n');
    std::fflush(stdout);
  }

  sinter::Index steps_;
  sinter::Index step_;
  const char* figure_;
  int last_mark_ = 0;
  bool on_terminal_ = isatty(STDOUT_FILENO) != 0;
};

}  // namespace examples
