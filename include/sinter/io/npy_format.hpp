#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sinter/io/file.hpp"
#include "sinter/io/file_kind.hpp"
#include "sinter/io/stored_array.hpp"

namespace sinter::detail {

/// NumPy refuses a longer header too.
inline constexpr std::size_t max_npy_header_bytes = 10'000;

/// Reads the Python literal `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`. It never recurses.
class NpyHeaderParser {
 public:
  NpyHeaderParser(const std::string& subject, std::string_view header) : subject_(subject), rest_(header) {}

  /// Returns the array that the header describes, with its `bytes` still empty.
  StoredArray parse() && {
    expect("{");
    while (!accept("}")) {
      read_entry();
      if (!next_is("}")) expect(",");
    }
    if (!skip_space(rest_).empty()) fail_expecting("nothing after the closing brace");
    if (!has_descr_ || !has_order_ || !has_shape_) {
      fail_as_damaged(subject_, "header", {"it lacks one of 'descr', 'fortran_order' and 'shape'"});
    }
    return std::move(array_);
  }

 private:
  void read_entry() {
    const std::string_view key = read_string();
    expect(":");
    if (key == "descr" && !std::exchange(has_descr_, true)) return read_descr();
    if (key == "fortran_order" && !std::exchange(has_order_, true)) return read_order();
    if (key == "shape" && !std::exchange(has_shape_, true)) return read_shape();
    fail_as_damaged(subject_, "header", {"the key '", excerpt(key), "' is unknown or repeated"});
  }

  void read_descr() {
    if (next_is("[") || next_is("(")) {
      fail<FormatError>({subject_, " holds structured records. Save each field alone: numpy.save(path, a['field'])"});
    }
    const std::string_view descr = read_string();
    const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
    const std::optional<Dtype> dtype = find_dtype(&DtypeFacts::npy, code);
    if (!dtype) fail<FormatError>({subject_, " has the type '", excerpt(descr), "', ", explain_type(code)});
    array_.dtype = *dtype;
    array_.big_endian = descr.starts_with('>');
  }

  static const char* explain_type(std::string_view code) {
    switch (code.empty() ? '\0' : code.front()) {
      case 'O': return "pickled Python objects. Save an array of numbers: numpy.asarray(a, dtype='float32')";
      case 'S':
      case 'U': return "which is strings. Save numbers instead, such as each string's index from numpy.unique";
      case 'c': return "which is complex. Save a.real and a.imag apart";
      case 'M':
      case 'm': return "which is dates or durations. Save a.astype('int64')";
      case 'V': return "raw bytes, which is how bfloat16 comes out. Save a.astype('float32'), or use safetensors";
      default: return "which is unknown. Save a.astype('float32')";
    }
  }

  void read_order() {
    array_.column_major = accept("True");
    if (!array_.column_major && !accept("False")) fail_expecting("True or False");
  }

  void read_shape() {
    expect("(");
    while (!accept(")")) {
      if (array_.shape.size() == max_stored_rank) {
        fail_as_damaged(subject_, "header", {"its shape has more axes than the limit of ", max_stored_rank});
      }
      array_.shape.push_back(read_size());
      if (array_.shape.size() == 1 || !next_is(")")) expect(",");
    }
  }

  Index read_size() {
    rest_ = skip_space(rest_);
    Index size = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
    if (error != std::errc{} || size < 0) fail_expecting("a size that is not negative and fits 63 bits");
    rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
    accept("L");  // Python 2 wrote this after a long integer.
    return size;
  }

  std::string_view read_string() {
    accept("u");  // Python 2 wrote this before a Unicode string.
    const std::size_t end = next_is("'") || next_is("\"") ? rest_.find(rest_.front(), 1) : std::string_view::npos;
    if (end == std::string_view::npos) fail_expecting("a quoted string");
    const std::string_view contents = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return contents;
  }

  bool next_is(std::string_view token) {
    rest_ = skip_space(rest_);
    return rest_.starts_with(token);
  }
  bool accept(std::string_view token) {
    if (!next_is(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!accept(token)) fail_expecting(text({"'", token, "'"}));
  }
  [[noreturn]] void fail_expecting(std::string_view expected) const {
    fail_as_damaged(subject_, "header",
                    {"expected ", expected, " at \"", excerpt(rest_.substr(0, quoted_header_bytes)), "\""});
  }

  const std::string& subject_;
  std::string_view rest_;
  StoredArray array_;
  bool has_descr_ = false;
  bool has_order_ = false;
  bool has_shape_ = false;
};

/// Takes the header off the front of `file`, which need hold no more of a long file than the longest header.
inline std::string_view take_npy_header(const std::string& subject, std::string_view& file) {
  constexpr std::size_t length_at = npy_magic.size() + 2;
  if (file.empty() || !npy_magic.starts_with(file.substr(0, npy_magic.size()))) {
    fail_as_foreign(subject, file, "an .npy file");
  }
  if (file.size() < length_at) fail_as_cut_off(subject, "header", length_at, file.size());
  const auto major = static_cast<unsigned char>(file[length_at - 2]);
  const auto minor = static_cast<unsigned char>(file[length_at - 1]);
  if (major < 1 || major > 3 || minor != 0) {
    fail<FormatError>({subject, " has .npy version ", major, ".", minor,
                       ", not 1.0, 2.0 or 3.0. Write it with numpy.lib.format.write_array(file, a, version=(1, 0))"});
  }
  const std::size_t header_at = length_at + (major == 1 ? 2 : 4);
  if (file.size() < header_at) fail_as_cut_off(subject, "header", header_at, file.size());
  const std::uint64_t length = read_little_endian(file.substr(length_at, header_at - length_at));
  if (length > max_npy_header_bytes) {
    fail<FormatError>({subject, " claims a header of ", length, " bytes, above the limit of ", max_npy_header_bytes,
                       ". It is damaged or holds structured records; save a plain array of numbers"});
  }
  if (file.size() < header_at + length) fail_as_cut_off(subject, "header", header_at + length, file.size());
  const std::string_view header = file.substr(header_at, length);
  file.remove_prefix(header_at + length);
  // A header whose newline became two bytes would shift every element by one byte.
  if (header.ends_with('\r') && file.starts_with('\n')) {
    fail<FormatError>({subject, " had its line ends converted by being copied as text. Copy it again, as binary"});
  }
  return header;
}

/// The array in an .npy file. As in NumPy, whatever follows it is ignored.
inline StoredArray parse_npy(const InputFile& file) {
  const std::string& subject = file.subject();
  const std::string start = file.start();
  std::string_view after_header = start;
  StoredArray array = NpyHeaderParser(subject, take_npy_header(subject, after_header)).parse();
  const std::uint64_t data_at = start.size() - after_header.size();
  const std::optional<std::uint64_t> count = stored_element_count(array.shape);
  if (!count) fail_as_damaged(subject, "header", {"the shape ", dims_of(array.shape), " has too many elements"});
  const std::uint64_t size = *count * facts(array.dtype).size;
  if (size > file.size() - data_at) fail_as_cut_off(subject, "data", size, file.size() - data_at);
  array.bytes = {&file, data_at, data_at + size};
  return array;
}

/// Returns all that comes before the data in an .npy file of version 1.0.
inline std::string npy_header(Dtype dtype, const std::vector<Index>& shape) {
  constexpr std::size_t data_alignment = 64;
  std::string sizes;
  for (const Index size : shape) sizes += text({sizes.empty() ? "" : ", ", size});
  std::string header = text({"{'descr': '", facts(dtype).size == 1 ? "|" : "<", facts(dtype).npy,
                             "', 'fortran_order': False, 'shape': (", sizes, shape.size() == 1 ? "," : "", "), }"});
  const std::string start = std::string(npy_magic) + '\1' + '\0';
  while ((start.size() + 2 + header.size() + 1) % data_alignment != 0) header += ' ';
  header += '\n';
  return start + little_endian_bytes(header.size(), 2) + header;
}

}  // namespace sinter::detail
