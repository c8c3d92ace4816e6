#pragma once

#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>

#include "support/test.hpp"

namespace sinter::test {

/// The numbers on the line that starts with `name`, in a table under tests/reference.
inline Values reference_row(const std::string& file, const std::string& name) {
  std::ifstream table(SINTER_TEST_DIR "/reference/" + file);
  for (std::string line; std::getline(table, line);) {
    std::istringstream words(line);
    std::string word;
    if (!(words >> word) || word != name) continue;
    Values row;
    while (words >> word) row.push_back(std::strtod(word.c_str(), nullptr));
    return row;
  }
  FAIL(file, " has no row for ", name);
  return {};
}

}  // namespace sinter::test
