#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sinter/io/json_text.hpp"
#include "sinter/io/safetensors_entry.hpp"

namespace sinter::detail {

/// The safetensors format allows no longer header.
inline constexpr std::size_t max_safetensors_header_bytes = 100'000'000;
/// The format needs three levels. The rest is room for fields that a later version may add.
inline constexpr int max_safetensors_nesting = 16;
inline constexpr std::string_view metadata_key = "__metadata__";

using Metadata = std::map<std::string, std::string>;

struct SafetensorsHeader {
  /// The offsets of an entry count from the end of the header, until its reader has checked them.
  std::deque<SafetensorsEntry> entries;
  EntryPool pool;
  Metadata metadata;
};

/// Builds the header from the JSON parser's SAX events. No tree is built, so a header is refused at the first thing out
/// of place.
class SafetensorsHeaderParser {
 public:
  static void parse(FileRange json, SafetensorsHeader& header) {
    SafetensorsHeaderParser parser(json, header);
    parser.json_.parse(parser);
  }

  bool start_object(std::size_t /*size*/) {
    if (depth_ == 1 && field_ != Field::metadata) {
      header_.entries.emplace_back().name = header_.pool.keep_name(key_);
      fields_seen_ = 0;
    }
    return open(depth_ < 2);
  }

  bool end_object() {
    if (--depth_ == 1 && field_ != Field::metadata && fields_seen_ != all_fields) {
      refuse({"'", excerpt(entry().name), "' lacks one of dtype, shape and data_offsets"});
    }
    return true;
  }

  bool start_array(std::size_t /*size*/) {
    offsets_seen_ = 0;
    shape_.clear();
    return open(depth_ == 2 && (field_ == Field::shape || field_ == Field::offsets));
  }

  bool end_array() {
    --depth_;
    if (field_ == Field::shape) entry().shape = header_.pool.keep_shape(shape_);
    return expect(field_ != Field::offsets || offsets_seen_ == 2);
  }

  bool key(std::string& key) {
    if (depth_ > 2) return true;
    key_ = key;
    if (depth_ == 1) {
      field_ = key == metadata_key ? Field::metadata : Field::tensor;
      if (field_ == Field::metadata && std::exchange(metadata_seen_, true)) refuse_repeated_key();
    } else if (field_ != Field::metadata) {
      enter_field();
    }
    return true;
  }

  bool string(std::string& value) {
    if (depth_ == 2 && field_ == Field::dtype) {
      entry().type_name = header_.pool.keep_type_name(value);
    } else if (depth_ == 2 && field_ == Field::metadata) {
      if (!header_.metadata.emplace(key_, value).second) refuse_repeated_key();
    } else {
      expect(false);
    }
    return true;
  }

  bool number_unsigned(std::uint64_t number) {
    if (depth_ == 3 && field_ == Field::shape && number <= INT64_MAX) {
      if (shape_.size() == max_stored_rank) {
        refuse({"'", excerpt(entry().name), "' has more axes than the limit of ", max_stored_rank});
      }
      shape_.push_back(static_cast<Index>(number));
    } else if (depth_ == 3 && field_ == Field::offsets && offsets_seen_ < 2) {
      (offsets_seen_++ == 0 ? entry().bytes.begin : entry().bytes.end) = number;
    } else {
      expect(false);
    }
    return true;
  }

  /// Some writers put null for no metadata.
  bool null() const { return expect(depth_ == 1 && field_ == Field::metadata); }
  bool boolean(bool /*value*/) const { return expect(false); }
  bool number_integer(std::int64_t /*negative*/) const { return expect(false); }
  bool number_float(double /*value*/, const std::string& /*spelling*/) const { return expect(false); }
  bool binary(nlohmann::json::binary_t& /*value*/) const { return expect(false); }

  bool parse_error(std::size_t position, const std::string& token, const nlohmann::json::exception& /*error*/) const {
    json_.refuse_syntax(position, token);
  }

 private:
  /// What the value now being read belongs to.
  enum class Field { dtype, shape, offsets, unknown, tensor, metadata };
  /// One bit for each field that a tensor must have: dtype, shape and offsets.
  static constexpr unsigned all_fields = 0b111;

  SafetensorsHeaderParser(FileRange json, SafetensorsHeader& header) : json_(json, "header"), header_(header) {}

  SafetensorsEntry& entry() { return header_.entries.back(); }

  void enter_field() {
    field_ = Field::unknown;
    if (key_ == "dtype") field_ = Field::dtype;
    if (key_ == "shape") field_ = Field::shape;
    if (key_ == "data_offsets") field_ = Field::offsets;
    const unsigned bit = (1U << static_cast<unsigned>(field_)) & all_fields;
    if ((fields_seen_ & bit) != 0) refuse_repeated_key();
    fields_seen_ |= bit;
  }

  bool open(bool in_place) {
    expect(in_place);
    if (++depth_ > max_safetensors_nesting) refuse({"it nests deeper than the limit of ", max_safetensors_nesting});
    return true;
  }

  /// Refuses the header unless the value just read is `in_place`. A field that this version does not know may hold
  /// anything.
  bool expect(bool in_place) const {
    if (in_place) return true;
    switch (field_) {
      case Field::metadata: refuse({metadata_key, " must map strings to strings"});
      case Field::tensor: refuse({"'", excerpt(key_), "' must be an object that describes a tensor"});
      case Field::dtype: refuse_field("a string");
      case Field::shape: refuse_field("a list of whole numbers, none negative");
      case Field::offsets: refuse_field("two whole numbers, neither negative");
      case Field::unknown: break;
    }
    return true;
  }

  [[noreturn]] void refuse_field(const char* rule) const {
    refuse({"the ", key_, " of '", excerpt(header_.entries.back().name), "' must be ", rule});
  }

  [[noreturn]] void refuse_repeated_key() const { refuse({"the key '", excerpt(key_), "' is repeated"}); }
  [[noreturn]] void refuse(std::initializer_list<Phrase> problem) const { json_.refuse(problem); }

  JsonText json_;
  SafetensorsHeader& header_;
  std::string key_;
  std::vector<Index> shape_;
  Field field_ = Field::tensor;
  int depth_ = 0;
  unsigned fields_seen_ = 0;
  int offsets_seen_ = 0;
  bool metadata_seen_ = false;
};

}  // namespace sinter::detail
