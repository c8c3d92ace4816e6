#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "decode_all.hpp"
#include "sinter/io/checkpoint.hpp"

using namespace sinter;

namespace {

/// Tries the text as an index. No shard is opened, since the fuzzer makes up their names.
void read_index(std::string_view json) {
  try {
    const detail::InputFile file("fuzz", test::ScratchFile(json).path());
    detail::ShardIndexParser::parse(file, [](const std::string& /*name*/, const std::string& shard) {
      test::require(!shard.empty() && !shard.starts_with('/') && ("/" + shard + "/").find("/../") == std::string::npos);
    });
  } catch (const FormatError& error) {
    test::require(std::string_view(error.what()).starts_with("fuzz"));
  }
}

void read_all(std::string_view file) {
  if (detail::is_json(file)) return read_index(file);
  std::optional<detail::Checkpoint> reader;
  try {
    reader.emplace("fuzz", test::ScratchFile(file).path(), "model");
  } catch (const FormatError&) {
    return;
  }
  std::uint64_t covered = 8 + detail::read_little_endian(file.substr(0, 8));
  for (const detail::SafetensorsEntry* entry : reader->entries()) {
    test::require(&reader->at(entry->name) == entry);
    covered += entry->bytes.size();
    if (entry->dtype()) test::decode_all(entry->array());
  }
  test::require(covered == file.size());
  try {
    reader->at("weight").array();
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
