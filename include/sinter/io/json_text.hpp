#pragma once

#if !__has_include(<nlohmann/json.hpp>)
#error "sinter: safetensors needs nlohmann/json; link to sinter::safetensors in CMake, or install nlohmann-json3-dev"
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <istream>
#include <nlohmann/json.hpp>
#include <streambuf>
#include <string>
#include <string_view>

#include "sinter/io/file_kind.hpp"
#include "sinter/io/input_file.hpp"

namespace sinter::detail {

/// JSON text in a file. It is parsed piece by piece, so that a long text is never in memory.
class JsonText : std::streambuf {
 public:
  /// `part` is what messages call the text: "header".
  JsonText(FileRange range, const char* part) : unread_(range), part_(part) {}

  /// Gives the text to a handler of nlohmann/json's SAX events.
  template <class Handler>
  void parse(Handler& handler) {
    std::istream stream(this);
    nlohmann::json::sax_parse(stream, &handler);
  }

  [[noreturn]] void refuse(std::initializer_list<Phrase> problem) const {
    fail_as_damaged(unread_.file->subject(), part_, problem);
  }

  [[noreturn]] void refuse_syntax(std::size_t position, std::string_view token) const {
    const std::string_view last = token.substr(token.size() - std::min(token.size(), quoted_header_bytes));
    refuse({"it is not valid JSON in UTF-8 at its byte ", position, ", near \"", excerpt(last), "\""});
  }

 private:
  int_type underflow() override {
    const std::size_t bytes = std::min<std::uint64_t>(unread_.size(), sizeof piece_);
    if (bytes == 0) return traits_type::eof();
    unread_.read(0, piece_, bytes);
    unread_.begin += bytes;
    // The JSON parser would take a zero byte for the end of the text, and miss what follows.
    if (std::string_view(piece_, bytes).find('\0') != std::string_view::npos) refuse({"it holds a zero byte"});
    setg(piece_, piece_, piece_ + bytes);
    return traits_type::to_int_type(piece_[0]);
  }

  FileRange unread_;
  const char* part_;
  char piece_[8 << 10] = {};
};

}  // namespace sinter::detail
