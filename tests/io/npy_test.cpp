#include "sinter/npy.hpp"

#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "io/files.hpp"

using namespace sinter;
using namespace sinter::test;

TEST_CASE_TEMPLATE("every element type is loaded, and saved as NumPy saves it", T, float, double, float16, std::int32_t,
                   std::int64_t, std::int8_t, std::uint8_t, bool) {
  const Folder folder;
  const char kind = std::same_as<T, bool> ? 'b' : std::is_unsigned_v<T> ? 'u' : std::is_integral_v<T> ? 'i' : 'f';
  const std::string descr = std::string(sizeof(T) == 1 ? "|" : "<") + kind + std::to_string(sizeof(T));
  std::string header = "{'descr': '" + descr + "', 'fortran_order': False, 'shape': (3,), }";
  header.resize(117, ' ');
  const std::string file = npy_with_header(header + '\n', bytes_of({T(1), T(0), T(1)}));

  const Tensor x = load_npy<T, 1>(folder.write(file), device);
  check_equal(x, {1, 0, 1});
  save_npy(folder / "saved.npy", x);
  CHECK_EQ(contents(folder / "saved.npy"), file);
}

TEST_CASE("a file in Fortran order is recognised") {
  const Folder folder;
  const std::string data = bytes_of<float>({1, 2, 3, 4, 5, 6});
  const Tensor x = load_npy<float, 2>(folder.write(npy("<f4", "(2, 3)", data, "True")), device);
  CHECK_EQ(sizes(x), Sizes{2, 3});
  check_equal(x, {1, 3, 5, 2, 4, 6});

  const std::string cube = big_endian_bytes_of<std::int16_t>({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
  check_equal(load_npy<float, 3>(folder.write(npy(">i2", "(2, 3, 2)", cube, "True")), device, {.convert = true}),
              {0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11});
}

TEST_CASE("a big-endian file is loaded") {
  const Folder folder;
  check_equal(load_npy<float, 1>(folder.write(npy(">f4", "(2,)", {"\x3F\x80\0\0\xC0\x20\0\0", 8})), device), {1, -2.5});
  check_equal(load_npy<float16, 1>(folder.write(npy(">f2", "(2,)", {"\x3C\0\xC1\0", 4})), device), {1, -2.5});
  check_equal(load_npy<std::int64_t, 1>(folder.write(npy(">i8", "(1,)", {"\0\0\0\1\0\0\0\2", 8})), device),
              {4294967298});
}

TEST_CASE("rank 0 and empty arrays go both ways") {
  const Folder folder;
  save_npy(folder / "scalar.npy", load_npy<float, 0>(folder.write(npy("<f4", "()", bytes_of({2.5f}))), device));
  CHECK_EQ(load_npy<float, 0>(folder / "scalar.npy", device).item(), 2.5f);
  CHECK_NE(contents(folder / "scalar.npy").find("'shape': (), }"), std::string::npos);

  save_npy(folder / "empty.npy", load_npy<float, 2>(folder.write(npy("<f4", "(3, 0)")), device));
  CHECK_EQ(sizes(load_npy<float, 2>(folder / "empty.npy", device)), Sizes{3, 0});
  CHECK_EQ(contents(folder / "empty.npy").size() % 64, 0);
}

TEST_CASE("any byte but 0 is true") {
  const Folder folder;
  const Path path = folder.write(npy("|b1", "(4,)", bytes_of<std::uint8_t>({0, 1, 2, 255})));
  save_npy(folder / "saved.npy", load_npy<bool, 1>(path, device));
  CHECK(contents(folder / "saved.npy").ends_with(bytes_of<std::uint8_t>({0, 1, 1, 1})));
  check_equal(load_npy<float, 1>(path, device, {.convert = true}), {0, 1, 1, 1});
}

TEST_CASE("views and expressions are saved in row-major order") {
  const Folder folder;
  const Tensor x = from_vector<float>({1, 2, 3, 4, 5, 6}, {2, 3}, device);
  const auto saved = [&](const auto& value) {
    save_npy(folder / "x.npy", value);
    return contents(folder / "x.npy").substr(128);
  };
  CHECK_EQ(saved(x.t()), bytes_of<float>({1, 4, 2, 5, 3, 6}));
  CHECK_EQ(sizes(load_npy<float, 2>(folder / "x.npy")), Sizes{3, 2});
  CHECK_EQ(saved(slice<1>(x, 1, 3)), bytes_of<float>({2, 3, 5, 6}));
  CHECK_EQ(saved(broadcast_to(slice<1>(x, 0, 1), {2, 2})), bytes_of<float>({1, 1, 4, 4}));
  CHECK_EQ(saved(wrap(x.data() + 5, {2, 3}, {-3, -1}, device)), bytes_of<float>({6, 5, 4, 3, 2, 1}));
  CHECK_EQ(saved(2 * x + 1), bytes_of<float>({3, 5, 7, 9, 11, 13}));
}

TEST_CASE("an array larger than any buffer keeps its order") {
  const Folder folder;
  std::vector<std::int32_t> numbers(2 * 600'001);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Tensor x = from_vector<std::int32_t>(numbers, {600'001, 2}, device);
  save_npy(folder / "x.npy", x);
  CHECK(load_npy<std::int32_t, 2>(folder / "x.npy", device).to_vector() == numbers);

  save_npy(folder / "t.npy", x.t());
  Values transposed;
  for (const int first : {0, 1}) {
    for (int row = 0; row < 600'001; ++row) transposed.push_back(2 * row + first);
  }
  check_equal(load_npy<double, 2>(folder / "t.npy", device, {.convert = true}), transposed);
}

TEST_CASE("a loaded tensor is its own, whatever happens to the file") {
  const Folder folder;
  const Path path = folder.write(npy("<f4", "(2,)", bytes_of<float>({1, 2})), "größe 数据.npy");
  const Tensor x = load_npy<float, 1>(path, device);
  folder.write(npy("<f4", "(2,)", bytes_of<float>({8, 9})), path.filename());
  const Tensor y = load_npy<float, 1>(path.string(), device);
  std::filesystem::resize_file(path, 0);
  check_equal(x, {1, 2});
  check_equal(y, {8, 9});
}

TEST_CASE("a refused conversion leaves no memory behind") {
  const Folder folder;
  const Path path = folder.write(npy("<f8", "(2,)", bytes_of<double>({1, 2.5})));
  synchronize(device);
  const std::size_t before = memory_stats(device).in_use;
  check_throws<FormatError>([&] { load_npy<std::int32_t, 1>(path, device, {.convert = true}); },
                            {"the float64 value 2.5 (element 1", "int32_t cannot hold"});
  synchronize(device);
  CHECK_EQ(memory_stats(device).in_use, before);
}
