#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "decode_all.hpp"
#include "sinter/io/npy_format.hpp"

using namespace sinter;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view file(reinterpret_cast<const char*>(data), size);
  detail::StoredArray array;
  try {
    array = detail::parse_npy("fuzz", file);
  } catch (const FormatError&) {
    return 0;
  }
  test::decode_all(array, file);

  const std::string rewritten = detail::npy_header(array.dtype, array.shape) + std::string(array.bytes);
  const detail::StoredArray again = detail::parse_npy("fuzz", rewritten);
  test::require(again.dtype == array.dtype && again.shape == array.shape && again.bytes == array.bytes);
  return 0;
}
