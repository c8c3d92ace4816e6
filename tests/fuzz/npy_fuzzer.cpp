#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "decode_all.hpp"
#include "sinter/io/npy_format.hpp"

using namespace sinter;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view file(reinterpret_cast<const char*>(data), size);
  const detail::InputFile opened("fuzz", test::ScratchFile(file).path());
  detail::StoredArray array;
  try {
    array = detail::parse_npy(opened);
  } catch (const FormatError&) {
    return 0;
  }
  test::decode_all(array);

  const std::string header = detail::npy_header(array.dtype, array.shape);
  const std::string elements(file.substr(array.bytes.begin, array.bytes.size()));
  const detail::InputFile rewritten("fuzz", test::ScratchFile(header + elements).path());
  const detail::StoredArray again = detail::parse_npy(rewritten);
  test::require(again.dtype == array.dtype && again.shape == array.shape);
  test::require(again.bytes.begin == header.size() && again.bytes.size() == elements.size());
  return 0;
}
