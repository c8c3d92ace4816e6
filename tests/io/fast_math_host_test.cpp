// Under -ffast-math, NaN and infinity are still printed, converted and refused. They are made from bits here, since the
// compiler may drop such a constant. The expected text is NumPy's.

#include <cstdint>
#include <cstring>
#include <sstream>
#include <string>
#include <vector>

#include "io/files.hpp"
#include "sinter/data/weighted_sampler.hpp"
#include "sinter/npy.hpp"

namespace sinter::test {
namespace {

template <class T, class Word>
std::vector<T> numbers_from_bits(std::initializer_list<Word> words) {
  std::vector<T> numbers(words.size());
  std::memcpy(static_cast<void*>(numbers.data()), words.begin(), words.size() * sizeof(T));
  return numbers;
}

template <class T, int Rank, class Word>
std::string printed_from_bits(std::initializer_list<Word> words) {
  Shape<Rank> shape;
  if constexpr (Rank == 1) shape.values[0] = static_cast<Index>(words.size());
  std::ostringstream out;
  out << from_vector(numbers_from_bits<T>(words), shape);
  return out.str();
}

constexpr std::uint64_t double_one_bits = 0x3FF0'0000'0000'0000;
constexpr std::uint64_t double_nan_bits = 0x7FF8'0000'0000'0000;
constexpr std::uint64_t double_inf_bits = 0x7FF0'0000'0000'0000;

TEST_CASE("-ffast-math: NaN, infinity and minus zero are printed") {
  CHECK_EQ(printed_from_bits<float, 1>({0x3F80'0000U, 0x7FC0'0000U}), "[ 1. nan]");
  CHECK_EQ(printed_from_bits<float, 1>({0x8000'0000U, 0x7F80'0000U, 0xFF80'0000U}), "[ -0.  inf -inf]");
  CHECK_EQ(printed_from_bits<double, 1>({double_one_bits, double_nan_bits, double_inf_bits}), "[ 1. nan inf]");
  CHECK_EQ(printed_from_bits<float16, 1, std::uint16_t>({0x3C00, 0xFE00, 0xFC00}), "[  1.  nan -inf]");
  CHECK_EQ(printed_from_bits<bfloat16, 1, std::uint16_t>({0x3F80, 0x7FC0, 0x7F80}), "[ 1. nan inf]");
  CHECK_EQ(printed_from_bits<float, 0>({0xFFC0'0000U}), "nan");
  CHECK_EQ(printed_from_bits<double, 0>({double_inf_bits}), "inf");
}

TEST_CASE("-ffast-math: NaN and infinity do not become whole numbers") {
  const auto refused = [](const std::string& descr, const std::string& element) {
    const std::string file = npy(descr, "(1,)", element);
    check_throws<FormatError>([&] { load_npy<Index, 1>(Folder().write(file), {.convert = true}); }, {"cannot hold"});
    check_throws<FormatError>([&] { load_npy<bool, 1>(Folder().write(file), {.convert = true}); }, {"cannot hold"});
  };
  for (const std::uint64_t bits : {double_nan_bits, double_inf_bits}) refused("<f8", bytes_of({bits}));
  for (const std::uint32_t bits : {0x7FC0'0000U, 0xFFC0'0000U, 0xFF80'0000U}) refused("<f4", bytes_of({bits}));
  refused("<f2", bytes_of<std::uint16_t>({0x7E00}));
}

TEST_CASE("-ffast-math: a sampler refuses NaN and infinity, and draws by weights of any size") {
  for (const std::uint64_t bits : {double_nan_bits, double_inf_bits}) {
    const std::vector<double> weights = numbers_from_bits<double>({double_one_bits, bits});
    check_throws<ValueError>([&] { data::WeightedRandomSampler(weights, 1); }, {"weight 1"});
  }
  for (const double weight : {1e-307, 1.0, 1.5e308}) {
    CHECK(data::WeightedRandomSampler(std::vector<double>{0, weight, 0}, 100).indices() == Sizes(100, 1));
  }
}

}  // namespace
}  // namespace sinter::test
