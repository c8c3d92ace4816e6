#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "decode_all.hpp"
#include "sinter/io/safetensors_reader.hpp"

using namespace sinter;

namespace {

void read_all(std::string_view file) {
  std::optional<detail::SafetensorsReader> reader;
  try {
    reader.emplace("fuzz", file);
  } catch (const FormatError&) {
    return;
  }
  std::uint64_t covered = 8 + detail::read_little_endian(file.substr(0, 8));
  for (const detail::SafetensorsEntry& entry : reader->entries()) {
    test::require(&reader->at(entry.name) == &entry);
    covered += entry.end - entry.begin;
    if (detail::SafetensorsReader::dtype_of(entry)) test::decode_all(reader->array(entry), file);
  }
  test::require(covered == file.size());
  try {
    reader->array(reader->at("weight"));
  } catch (const FormatError& error) {
    test::require(std::string_view(error.what()).starts_with("fuzz"));
  }
}

/// Most changes to the JSON change its length, so text is also tried with the right one in front. Data starts at a $.
std::string with_length(std::string_view input) {
  const std::string_view json = input.substr(0, input.find('$'));
  return detail::little_endian_bytes(json.size(), 8) + std::string(input);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  if (input.starts_with('{')) read_all(with_length(input));
  read_all(input);
  return 0;
}
