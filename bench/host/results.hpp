#pragma once

#include <map>
#include <optional>
#include <ostream>

#include "contenders.hpp"

namespace bench {

/// What was measured of one case.
struct Result {
  Case task;
  /// The least seconds for a step, by column and number of threads.
  std::map<std::pair<Column, int>, double> seconds = {};
  std::optional<double> memory_growth = {};

  std::optional<double> time(Column column, int threads) const {
    const auto found = seconds.find({column, threads});
    return found == seconds.end() ? std::nullopt : std::optional(found->second);
  }

  /// For work of a few microseconds, which a program would capture, the replay counts.
  std::optional<double> own_time(int threads) const {
    constexpr double few_microseconds = 5e-6;
    const auto plain = time(Column::sinter, threads);
    const auto replayed = time(Column::captured, threads);
    return plain && replayed && *plain < few_microseconds ? replayed : plain;
  }

  /// The column's time over Sinter's.
  std::optional<double> over_sinter(Column column, int threads) const {
    const auto other = time(column, threads);
    const bool is_plain_twin = column == Column::avx2 || column == Column::one_at_a_time;
    const auto own = is_plain_twin ? time(Column::sinter, threads) : own_time(threads);
    return other && own ? std::optional(*other / *own) : std::nullopt;
  }

  /// How many times as fast Sinter is as the fastest peer.
  std::optional<double> lead(int threads) const {
    std::optional<double> least;
    for (const Column peer : peers) {
      const auto ratio = over_sinter(peer, threads);
      if (ratio && (!least || *ratio < *least)) least = ratio;
    }
    return least;
  }
};

/// `chart` is the name of the chart's file, or empty.
void write_tables(std::ostream& out, const std::vector<Result>& results, const std::vector<Contender>& contenders,
                  const std::string& chart);
void write_chart(std::ostream& out, const std::vector<Result>& results);

}  // namespace bench
