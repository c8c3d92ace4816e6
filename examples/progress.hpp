#pragma once

// How long a training example runs, and how far it has come.

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <optional>
#include <string>
#include <type_traits>

#include "choose_device.hpp"

namespace examples {

/// Removes `name` and the word after it from the arguments, and returns that word.
inline std::optional<std::string> take_option(Arguments& arguments, const std::string& name) {
  const auto found = std::find(arguments.begin(), arguments.end(), name);
  if (found == arguments.end()) return {};
  if (found + 1 == arguments.end()) throw sinter::ValueError(name + " needs a value");
  std::string word = found[1];
  arguments.erase(found, found + 2);
  return word;
}

/// The same for a whole number from `least` up. It returns `usual` where the option is not given.
inline sinter::Index take_number(Arguments& arguments, const std::string& name, sinter::Index usual,
                                 sinter::Index least) {
  const std::string word = take_option(arguments, name).value_or(std::to_string(usual));
  const char* end = word.data() + word.size();
  sinter::Index number = least - 1;
  if (std::from_chars(word.data(), end, number).ptr == end && number >= least) return number;
  throw sinter::ValueError(name + " takes a whole number from " + std::to_string(least) + " up, not " + word);
}

/// The N of `--steps N`, for a program that has no other option.
inline sinter::Index step_count(Arguments arguments, sinter::Index usual) {
  const sinter::Index steps = take_number(arguments, "--steps", usual, 1);
  if (!arguments.empty()) throw sinter::ValueError("the arguments are [--cpu | --gpu] [--steps N]");
  return steps;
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
