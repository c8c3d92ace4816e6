#pragma once

// Reads rows of features and their labels from two .npy files, checks them, and makes them ready to train on.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include "sinter/npy.hpp"

namespace examples {

using sinter::Index;
using sinter::Tensor;

struct Rows {
  Tensor<float, 2> features;
  Tensor<std::int64_t, 1> classes;  // counted from 0, in the order of the labels
};

struct LabelledData {
  Rows training;  // shuffled
  Rows test;      // every fifth row of the files
  Index class_count = 0;
};

[[noreturn]] void refuse(const auto&... words) {
  std::ostringstream message;
  (message << ... << words);
  throw sinter::ValueError(message.str());
}

/// An array of rank 1, 2 or 3, with all that follows its first axis as one row. It stays in double until it is scaled,
/// so that a large offset does not swallow the differences.
template <int Rank = 3>
Tensor<double, 2> load_rows(const std::string& path) try {
  const Tensor array = sinter::load_npy<double, Rank>(path, {.convert = true});
  const Index rows = array.shape()[0];
  return reshape(array, {rows, rows > 0 ? array.numel() / rows : 0});
} catch (const sinter::FormatError&) {
  if constexpr (Rank > 1) return load_rows<Rank - 1>(path);
  throw;
}

inline void check_features(const Tensor<double, 2>& features, const std::string& path) {
  const Index rows = features.shape()[0], columns = features.shape()[1];
  if (rows < 10) refuse(path, " has too few rows: ", rows, ". Every fifth is held out, so give at least 10");
  if (columns == 0) refuse(path, " has no columns. Give at least one feature for each row");
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < columns; ++column) {
      if (std::isfinite(features(row, column))) continue;
      refuse(path, " holds ", std::isnan(features(row, column)) ? "NaN" : "an infinity", " in row ", row, ", column ",
             column, ". Fill in such values, or drop their rows");
    }
  }
}

/// The labels that occur, in order.
inline std::vector<double> distinct_labels(const Tensor<double, 2>& labels, const std::string& path) {
  if (labels.shape()[1] != 1) {
    refuse(path, " has ", labels.shape()[1], " values in each row. Give the features first, and then one label a row");
  }
  std::vector<double> distinct;
  for (Index row = 0; row < labels.numel(); ++row) {
    const double label = labels(row, 0);
    if (!std::isfinite(label) || label < 0 || label != std::floor(label)) {
      refuse(path, " holds the label ", label, " in row ", row, ". Labels are whole numbers from 0 up, one to a class");
    }
    distinct.push_back(label);
  }
  std::sort(distinct.begin(), distinct.end());
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  if (distinct.size() < 2) refuse(path, " gives every row the same label. Give at least two classes");
  return distinct;
}

/// Centres the columns, gives them equal ranges, and makes a typical row 2 long, so that one learning rate suits data
/// of any scale. Only the training rows are measured.
inline void normalise(const Tensor<double, 2>& features, const std::vector<Index>& training) {
  const Index rows = features.shape()[0], columns = features.shape()[1];
  const auto count = static_cast<double>(training.size());
  std::vector<double> low(columns, std::numeric_limits<double>::max());
  std::vector<double> high(columns, std::numeric_limits<double>::lowest());
  std::vector<double> mean(columns, 0);
  for (const Index row : training) {
    for (Index column = 0; column < columns; ++column) {
      low[column] = std::min(low[column], features(row, column));
      high[column] = std::max(high[column], features(row, column));
      mean[column] += features(row, column) / count;
    }
  }
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < columns; ++column) {
      const double range = high[column] / 2 - low[column] / 2;  // in halves, which cannot overflow
      features(row, column) = range > 0 ? (features(row, column) / 2 - mean[column] / 2) / range : 0;
    }
  }

  double squared_length = 0;
  for (const Index row : training) {
    for (Index column = 0; column < columns; ++column) squared_length += std::pow(features(row, column), 2) / count;
  }
  const double scale = squared_length > 0 ? 2 / std::sqrt(squared_length) : 1;
  std::for_each(features.data(), features.data() + features.numel(), [=](double& value) { value *= scale; });
}

/// The files may hold any numeric type. Each row gains a last feature of 1, whose weights act as a bias.
inline LabelledData load_labelled_data(const std::string& features_path, const std::string& labels_path) {
  const Tensor features = load_rows(features_path);
  const Tensor labels = load_rows(labels_path);
  const Index rows = features.shape()[0], columns = features.shape()[1];
  if (labels.shape()[0] != rows) {
    refuse(features_path, " has ", rows, " rows, but ", labels_path, " has ", labels.shape()[0],
           ". Give one label a row");
  }
  check_features(features, features_path);
  const std::vector<double> distinct = distinct_labels(labels, labels_path);

  std::vector<Index> training, test;
  for (Index row = 0; row < rows; ++row) (row % 5 == 4 ? test : training).push_back(row);
  std::shuffle(training.begin(), training.end(), std::mt19937());  // Files are often sorted by class.
  normalise(features, training);

  const auto gather = [&](const std::vector<Index>& chosen) {
    Rows out{sinter::empty<float>({chosen.size(), columns + 1}), sinter::empty<std::int64_t>({chosen.size()})};
    for (std::size_t i = 0; i < chosen.size(); ++i) {
      for (Index column = 0; column < columns; ++column) {
        out.features(i, column) = static_cast<float>(features(chosen[i], column));
      }
      out.features(i, columns) = 1;
      out.classes(i) = std::lower_bound(distinct.begin(), distinct.end(), labels(chosen[i], 0)) - distinct.begin();
    }
    return out;
  };
  return {gather(training), gather(test), static_cast<Index>(distinct.size())};
}

}  // namespace examples
