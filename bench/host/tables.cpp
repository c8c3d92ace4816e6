// The results as Markdown.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>

#include "results.hpp"

namespace bench {
namespace {

#ifdef __clang__
constexpr const char* compiler = __VERSION__;
#else
constexpr const char* compiler = "g++ " __VERSION__;
#endif

std::string number(std::optional<double> value, const char* format = "%.2f") {
  if (!value) return "";
  char text[32];
  std::snprintf(text, sizeof text, format, *value);
  return text;
}

/// Three digits are more than a timing holds.
std::string microseconds(double seconds) {
  const double value = seconds * 1e6;
  const double unit = std::pow(10, std::floor(std::log10(value)) - 2);
  return number(std::round(value / unit) * unit, value < 100 ? "%.3g" : "%.0f");
}

std::string title(const Case& task) {
  const std::string formula = task.formula();
  const bool is_code = formula.find_first_of("(*") != std::string::npos;
  return "| " + (is_code ? "`" + formula + "`" : formula) + task.name.substr(formula.size()) +
         (task.is_held_back ? " \\* | " : " | ") + task.sizes_text() + " | ";
}

std::string processor() {
  std::ifstream info("/proc/cpuinfo");
  std::map<std::string, std::string> fields;
  for (std::string line; std::getline(info, line) && !line.empty();) {
    const std::size_t colon = line.find(": ");
    if (colon != std::string::npos) fields[line.substr(0, line.find('\t'))] = line.substr(colon + 2);
  }
  return fields["model name"] + " (family " + fields["cpu family"] + ", model " + fields["model"] + ")";
}

/// A row for some of the cases.
void write_summary(std::ostream& out, const std::vector<Result>& results, int threads, const char* set,
                   bool (*holds)(const Case&)) {
  double log_sum = 0;
  int count = 0;
  int losses = 0;
  int clear_losses = 0;
  for (const Result& result : results) {
    const auto lead = result.lead(threads);
    if (!lead || !holds(result.task)) continue;
    log_sum += std::log(*lead);
    ++count;
    losses += *lead < 0.995 ? 1 : 0;
    clear_losses += *lead < 0.945 ? 1 : 0;
  }
  if (count == 0) return;
  out << "| " << set << " | " << threads << " | " << count << " | " << number(std::exp(log_sum / count)) << " | "
      << losses << " | " << clear_losses << " |\n";
}

void write_summaries(std::ostream& out, const std::vector<Result>& results) {
  out << "By the geometric mean, Sinter is this many times as fast as the best peer of each case:\n\n"
         "| Cases | Threads | Count | Times as fast | A peer wins (in bold below) | Of those, under 0.95 |\n"
         "| --- | --: | --: | --: | --: | --: |\n";
  for (const int threads : {1, 2}) {
    write_summary(out, results, threads, "All", [](const Case& /*task*/) { return true; });
    write_summary(out, results, threads, "Tuned on", [](const Case& task) { return !task.is_held_back; });
    write_summary(out, results, threads, "Held back (\\*)", [](const Case& task) { return task.is_held_back; });
  }
}

void write_times(std::ostream& out, const std::vector<Result>& results, int threads) {
  out << (threads == 1 ? "## One thread\n\n" : "## Two threads\n\n");
  out << "| Case | Sizes | Sinter, microseconds | Captured | Of the limit | Eigen | OpenBLAS | PyTorch eager | "
         "torch.compile | "
      << "ONNX Runtime | llama.cpp | "
      << (threads == 1 ? "Sinter on AVX2 | One at a time |\n| --- | --: " : "Sinter on one thread |\n| --- ")
      << "| --: | --: | --: | --: | --: | --: | --: | --: | --: | --: | --: |\n";
  for (const Result& result : results) {
    const auto own = result.time(Column::sinter, threads);
    if (!own) continue;
    auto share = result.over_sinter(Column::limit, threads);
    // The limit of small work is reached without waking a thread.
    if (const auto alone = result.time(Column::limit, 1); share && alone)
      share = std::min(*share, *alone / *result.own_time(threads));
    const auto replayed = result.time(Column::captured, threads);
    out << title(result.task) << microseconds(*own) << " | " << (replayed ? microseconds(*replayed) : "") << " | "
        << (share ? number(100 * *share, "%.0f") + "%" : "");
    for (const Column peer : peers) {
      const auto ratio = result.over_sinter(peer, threads);
      const char* emphasis = ratio && *ratio < 0.995 ? "**" : "";
      out << " | " << emphasis << number(ratio, ratio && *ratio >= 10 ? "%.0f" : "%.2f") << emphasis;
    }
    if (threads == 1) {
      out << " | " << number(result.over_sinter(Column::avx2, 1)) << " | "
          << number(result.over_sinter(Column::one_at_a_time, 1));
    } else if (const auto alone = result.time(Column::sinter, 1)) {
      out << " | " << number(*alone / *own);
    }
    out << " |\n";
  }
}

void write_growth(std::ostream& out, const std::vector<Result>& results) {
  out << "## Ten times the first size\n\n| Case | From | Time | Peak memory |\n| --- | --: | --: | --: |\n";
  for (const Result& result : results) {
    if (!result.task.grows) continue;
    out << title(result.task) << number(result.over_sinter(Column::ten_times, 1), "%.1f") << " | "
        << number(result.memory_growth, "%.1f") << " |\n";
  }
}

}  // namespace

void write_tables(std::ostream& out, const std::vector<Result>& results, const std::vector<Contender>& contenders,
                  const std::string& chart) {
  out << "# Host times\n\nWritten by `sinter-bench`; [Host performance](host-performance.md) has the method. The "
         "figures under a peer are its time over Sinter's, so above 1 Sinter is faster.\n\n- "
      << processor() << "\n- " << compiler << "\n";
  for (const Contender& contender : contenders) {
    if (!contender.description.empty()) out << "- " << contender.description << "\n";
  }
  write_summaries(out << "\n", results);
  if (!chart.empty()) out << "\n![Sinter's speed over that of the best peer, for each case](" << chart << ")\n";
  for (const int threads : {1, 2}) write_times(out << "\n", results, threads);
  const auto grows = [](const Result& result) { return result.task.grows; };
  if (std::ranges::any_of(results, grows)) write_growth(out << "\n", results);
}

}  // namespace bench
