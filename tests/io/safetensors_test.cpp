#include "sinter/safetensors.hpp"

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "io/files.hpp"

using namespace sinter;
using namespace sinter::test;

namespace {

template <class T>
void check_element_type(const std::string& dtype) {
  INFO(dtype);
  const Folder folder;
  const std::string data = bytes_of({T(1), T(0), T(1)});
  const std::string json = "{" + entry("x", dtype, "[3]", "[0," + std::to_string(data.size()) + "]") + "}";
  for (std::size_t padding = 0; padding < 8; ++padding) {  // Every alignment of the data.
    const Tensor x =
        Safetensors(folder.write(safetensors(json + std::string(padding, ' '), data))).get<T, 1>("x", device);
    check_equal(x, {1, 0, 1});
    if ((json.size() + padding) % 8 != 0) continue;
    save_safetensors(folder / "saved", {{"x", x}});
    CHECK_EQ(contents(folder / "saved"), contents(folder / "file"));
  }
}

}  // namespace

TEST_CASE("every element type is read at any alignment, and written as the format says") {
  check_element_type<float>("F32");
  check_element_type<double>("F64");
  check_element_type<float16>("F16");
  check_element_type<bfloat16>("BF16");
  check_element_type<std::int32_t>("I32");
  check_element_type<std::int64_t>("I64");
  check_element_type<std::int8_t>("I8");
  check_element_type<std::uint8_t>("U8");
  check_element_type<bool>("BOOL");
}

TEST_CASE("tensors, views and expressions of both devices go into one file, wide types first") {
  const Folder folder;
  const Tensor x = from_vector<float>({1, 2, 3, 4, 5, 6}, {2, 3}, device);
  save_safetensors(folder / "file",
                   {{"bytes", from_vector<std::uint8_t>({7}, {1})},
                    {"transposed", x.t()},
                    {"doubled", 2 * x},
                    {"empty", empty<float>({0, 3}, device)},
                    {"step", scalar<std::int64_t>(9)}},
                   {{"format", "pt"}});
  CHECK(contents(folder / "file")
            .ends_with(bytes_of<std::int64_t>({9}) + bytes_of<float>({2, 4, 6, 8, 10, 12, 1, 4, 2, 5, 3, 6}) + "\7"));

  const Safetensors file(folder / "file");
  CHECK_EQ(file.names(), std::vector<std::string>{"bytes", "doubled", "empty", "step", "transposed"});
  CHECK(file.metadata() == std::map<std::string, std::string>{{"format", "pt"}});
  CHECK_EQ(file.shape("transposed"), Sizes{3, 2});
  CHECK_EQ(file.dtype("step"), "I64");
  CHECK(file.contains("step"));
  CHECK_FALSE(file.contains("__metadata__"));
  check_equal(file.get<float, 2>("transposed", device), {1, 4, 2, 5, 3, 6});
  CHECK_EQ(sizes(file.get<float, 2>("empty", device)), Sizes{0, 3});
  CHECK_EQ(file.get<std::int64_t, 0>("step", device).item(), 9);
}

TEST_CASE("entries can be listed at run time, under any name") {
  const Folder folder;
  const std::vector<std::string> names = {"", "a\"b\\c", "line\nbreak", std::string("zero\0byte", 9), "größe😀"};
  std::vector<NamedTensor> entries;
  for (const std::string& name : names) entries.emplace_back(name, scalar<float>(name.size(), device));
  save_safetensors(folder / "模型.safetensors", entries);
  const Safetensors file(folder / "模型.safetensors");
  for (const std::string& name : names) CHECK_EQ(file.get<float, 0>(name, device).item(), name.size());

  save_safetensors(folder / "nothing", {});
  CHECK_EQ(contents(folder / "nothing"), safetensors("{}      "));
  CHECK(Safetensors(folder / "nothing").names().empty());
}

TEST_CASE("float types convert only when asked") {
  const Folder folder;
  const Safetensors file(folder.write(
      safetensors("{" + entry("brain", "BF16", "[2]", "[0,4]") + "," + entry("single", "F32", "[3]", "[4,16]") + "}",
                  bytes_of<std::uint16_t>({0x3F80, 0xC020}) + bytes_of<float>({2049, 2051, 1e6}))));
  check_equal(file.get<float, 1>("brain", device, {.convert = true}), {1, -2.5});
  check_equal(file.get<float16, 1>("single", device, {.convert = true}), {2048, 2052, inf});
  check_equal(file.get<double, 1>("single", {.convert = true}), {2049, 2051, 1e6});
  check_throws<FormatError>([&] { file.get<float, 1>("brain", device); },
                            {"'brain' holds bfloat16, not float", "Ask for bfloat16", "{.convert = true}"});
  check_throws<FormatError>([&] { file.get<float, 2>("single", device); }, {"has rank 1 (shape [3]), not 2"});
}

TEST_CASE("8-bit floats convert when asked") {
  // The codes are the least above zero, one, the greatest finite number, and those that are special in some type.
  const auto check = [](const std::string& dtype, std::initializer_list<std::uint8_t> codes, const Values& expected) {
    INFO(dtype);
    const std::string count = std::to_string(codes.size());
    const std::string json = "{" + entry("x", dtype, "[" + count + "]", "[0," + count + "]") + "}";
    const Safetensors file(Folder().write(safetensors(json, bytes_of(codes))));
    check_equal(file.get<float, 1>("x", device, {.convert = true}), expected);
    check_equal(file.get<bfloat16, 1>("x", device, {.convert = true}), expected);
    check_throws<FormatError>([&] { file.get<float, 1>("x", device); }, {"holds float8_e", "{.convert = true}"});
    check_throws<FormatError>([&] { file.get<Index, 1>("x", {.convert = true}); }, {"cannot hold exactly"});
  };
  check("F8_E4M3", {0x01, 0x38, 0x7E, 0x7F, 0x80, 0xF8}, {0x1p-9, 1, 448, not_a_number, 0, -256});
  check("F8_E5M2", {0x01, 0x3C, 0x7B, 0x7F, 0x80, 0xFC}, {0x1p-16, 1, 57344, not_a_number, 0, -inf});
  check("F8_E4M3FNUZ", {0x01, 0x40, 0x7F, 0x80, 0xF8}, {0x1p-10, 1, 240, not_a_number, -128});
  check("F8_E5M2FNUZ", {0x01, 0x40, 0x7F, 0x80, 0xFC}, {0x1p-17, 1, 57344, not_a_number, -32768});
  check("F8_E8M0", {0x00, 0x7F, 0xFE, 0xFF}, {0x1p-127, 1, 0x1p127, not_a_number});
}

TEST_CASE("a tensor does not change with its file") {
  const Folder folder;
  const Path path = folder / "file";
  save_safetensors(path, {{"x", from_vector<float>({1, 2}, {2}, device)}});

  SUBCASE("when the file is replaced, the open one is still read") {
    const Safetensors file(path);
    const Tensor x = file.get<float, 1>("x", device);
    save_safetensors(path, {{"x", from_vector<float>({8, 9}, {2}, device)}});
    check_equal(x, {1, 2});
    check_equal(file.get<float, 1>("x", device), {1, 2});
    check_equal(Safetensors(path).get<float, 1>("x", device), {8, 9});
  }
  SUBCASE("when the file is rewritten in place, its old header is not trusted") {
    std::filesystem::last_write_time(path, std::filesystem::last_write_time(path) - std::chrono::seconds(10));
    const Safetensors file(path);
    const Tensor x = file.get<float, 1>("x", device);
    folder.write(std::string(std::filesystem::file_size(path), 'a'));
    check_equal(x, {1, 2});
    check_throws<FormatError>([&] { file.get<float, 1>("x", device); }, {"has changed since it was opened"});
  }
  SUBCASE("when the file is truncated, reading more is an error and not a crash") {
    const Safetensors file(path);
    const Tensor x = file.get<float, 1>("x", device);
    std::filesystem::resize_file(path, 0);
    check_equal(x, {1, 2});
    check_throws<FormatError>([&] { file.get<float, 1>("x", device); }, {"has changed since it was opened"});
  }
}

TEST_CASE("offsets are compared with the file's length, with the shape and with each other") {
  const Folder folder;
  const auto load = [&](const std::string& entries, std::size_t bytes) {
    Safetensors(folder.write(safetensors("{" + entries + "}", std::string(bytes, '\1')))).get<float, 1>("t", device);
  };
  check_throws<FormatError>([&] { load(entry("t", "F32", "[4]", "[0,16]"), 8); }, {"cut off", "16 bytes", "only 8"});
  check_throws<FormatError>([&] { load(entry("t", "F32", "[4]", "[16,0]"), 16); }, {"'t' ends before it begins"});
  check_throws<FormatError>([&] { load(entry("t", "F32", "[8]", "[0,16]"), 16); }, {"takes 32 bytes", "span 16"});
  check_throws<FormatError>(
      [&] { load(entry("t", "F32", "[3]", "[0,12]") + "," + entry("u", "F32", "[3]", "[4,16]"), 16); },
      {"'u' overlaps"});
}
