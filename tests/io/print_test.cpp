// The expected text is NumPy's own, written by tests/reference/printing.py.

#include "sinter/io/print.hpp"

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "sinter/sinter.hpp"
#include "support/test.hpp"

/// Outside our namespace, as a user's code is.
template <class X>
static std::string streamed(const X& x) {
  std::ostringstream out;
  out << x;
  return out.str();
}

namespace sinter::test {

/// The least that can be printed, so that every type and rank is tried without compiling a kernel for each.
template <class T, int Rank>
struct Listed {
  using value_type = T;
  static constexpr int rank = Rank;
  static constexpr bool is_tensor_like = true;

  Shape<Rank> sizes;
  std::vector<T> elements;

  Shape<Rank> shape() const { return sizes; }
  const std::vector<T>& to_vector() const { return elements; }
};

using sinter::operator<<;  // NOLINT(misc-unused-using-decls): it is found through Listed

namespace {

struct Case {
  std::string head;
  std::string type;
  Sizes shape;
  std::vector<std::string> pattern;
  std::string expected;

  template <class T>
  std::vector<T> elements() const {
    std::vector<T> out(detail::element_count({shape.data(), static_cast<int>(shape.size())}));
    for (std::size_t i = 0; i < out.size(); ++i) {
      const char* word = pattern[i % pattern.size()].c_str();
      if constexpr (detail::Real<T>) {
        out[i] = static_cast<T>(std::strtod(word, nullptr));
      } else {
        out[i] = static_cast<T>(std::strtoll(word, nullptr, 10));
      }
    }
    return out;
  }

  template <int Rank>
  Shape<Rank> fixed_shape() const {
    Shape<Rank> fixed;
    for (int axis = 0; axis < Rank; ++axis) fixed.values[axis] = shape[axis];
    return fixed;
  }
};

std::vector<Case> read_cases() {
  const char* other = std::getenv("SINTER_PRINTING_CASES");
  std::ifstream file(other != nullptr ? other : SINTER_TEST_DIR "/reference/printing.txt");
  std::vector<Case> cases;
  std::string line;
  std::getline(file, line);
  while (std::getline(file, line)) {
    Case& next = cases.emplace_back();
    next.head = line;
    std::istringstream words(line);
    std::size_t count = 0;
    words >> line >> next.type >> count;
    next.shape.resize(count);
    for (Index& size : next.shape) words >> size;
    words >> count;
    next.pattern.resize(count);
    for (std::string& word : next.pattern) words >> word;
    while (std::getline(file, line) && line != "end") next.expected += (next.expected.empty() ? "" : "\n") + line;
  }
  return cases;
}

template <class T, int Rank = 5>
std::string print_as(const Case& given) {
  if constexpr (Rank > 0) {
    if (given.shape.size() < Rank) return print_as<T, Rank - 1>(given);
  }
  return streamed(Listed<T, Rank>{given.fixed_shape<Rank>(), given.elements<T>()});
}

std::string print_case(const Case& given) {
  if (given.type == "float16") return print_as<float16, 2>(given);
  if (given.type == "float32") return print_as<float, 2>(given);
  if (given.type == "float64") return print_as<double, 2>(given);
  if (given.type == "int32") return print_as<std::int32_t>(given);
  if (given.type == "int64") return print_as<std::int64_t, 1>(given);
  return given.type == "uint8" ? print_as<std::uint8_t, 1>(given) : print_as<bool, 2>(given);
}

TEST_CASE("prints what NumPy prints") {
  const std::vector<Case> cases = read_cases();
  REQUIRE_GT(cases.size(), 100);
  for (const Case& given : cases) {
    INFO(given.head);
    CHECK_EQ(print_case(given), given.expected);
  }
}

TEST_CASE("bfloat16, which NumPy lacks, follows the same rules with its own precision") {
  using Row = Listed<bfloat16, 1>;
  // 1/3 is stored as 0.333984375, between 0.33203125 and 0.3359375.
  CHECK_EQ(streamed(Row{{{3}}, {0.1, 1.0 / 3, -25.5}}), "[  0.1     0.334 -25.5  ]");
  CHECK_EQ(streamed(Row{{{2}}, {1, 128}}), "[1.00e+00 1.28e+02]");
  for (std::uint16_t bits = 0; bits < 0x7f80; bits += 16) {
    const std::string words = streamed(Listed<bfloat16, 0>{{}, {bfloat16::from_bits(bits)}});
    if (bfloat16(std::strtod(words.c_str(), nullptr)).bits() != bits) FAIL(words, " does not read back as ", bits);
  }
}

template <int Rank>
void check_tensors_of_rank(const std::vector<Case>& cases) {
  int checked = 0;
  for (const Case& given : cases) {
    if (given.type != "int32" || given.shape.size() != Rank) continue;
    INFO(given.head);
    CHECK_EQ(streamed(from_vector<std::int32_t>(given.elements<std::int32_t>(), given.fixed_shape<Rank>(), device)),
             given.expected);
    ++checked;
  }
  CHECK_GT(checked, 1);
}

TEST_CASE("tensors print on their device, of which only the corners are fetched up to rank 4") {
  const std::vector<Case> cases = read_cases();
  check_tensors_of_rank<2>(cases);
  check_tensors_of_rank<4>(cases);
  check_tensors_of_rank<5>(cases);
}

TEST_CASE("views, expressions and scalars print") {
  const Tensor x = reshape(arange<std::int32_t>(1200, device), {2, 600});
  CHECK_EQ(streamed(x.t()),
           "[[   0  600]\n [   1  601]\n [   2  602]\n ...\n [ 597 1197]\n [ 598 1198]\n [ 599 1199]]");
  CHECK_EQ(streamed(x > 1), "[[False False  True ...  True  True  True]\n [ True  True  True ...  True  True  True]]");
  CHECK_EQ(streamed(scalar<float>(2, device)), "2.0");
}

}  // namespace
}  // namespace sinter::test
