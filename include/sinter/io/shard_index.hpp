#pragma once

// The index of a sharded model: {"metadata": {...}, "weight_map": {"TENSOR": "SHARD", ...}}.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "sinter/io/json_text.hpp"
#include "sinter/io/safetensors_header.hpp"

namespace sinter::detail {

/// Reads an index from the JSON parser's SAX events, and passes on each pair of its weight_map as it comes.
class ShardIndexParser {
 public:
  /// `shard` is relative to the folder of the index, stays within it, and is spelled in one way only.
  using OnTensor = std::function<void(const std::string& name, const std::string& shard)>;

  /// Returns the strings of the index's metadata.
  static Metadata parse(const InputFile& file, OnTensor on_tensor) {
    ShardIndexParser parser(file, std::move(on_tensor));
    parser.json_.parse(parser);
    if (!parser.weight_map_seen_) {
      fail<FormatError>({file.subject(), " is JSON text without the \"weight_map\" of a sharded model's index: a ",
                         "configuration, or a server's error. Name the model's folder, or download the file again"});
    }
    if (parser.last_shard_.empty()) parser.json_.refuse({"its weight_map is empty"});
    return std::move(parser.metadata_);
  }

  bool start_object(std::size_t /*size*/) {
    expect(depth_++ == 1);
    return true;
  }
  bool start_array(std::size_t /*size*/) {
    ++depth_;
    return expect(false);
  }
  bool end_object() { return --depth_ >= 0; }
  bool end_array() { return end_object(); }

  bool key(std::string& key) {
    if (depth_ == 2) key_ = key;
    if (depth_ != 1) return true;
    section_ = Section::unknown;
    if (key == "metadata") section_ = Section::metadata;
    if (key != "weight_map") return true;
    section_ = Section::weight_map;
    if (std::exchange(weight_map_seen_, true)) json_.refuse({"the key 'weight_map' is repeated"});
    return true;
  }

  bool string(std::string& value) {
    expect(depth_ == 2);
    if (section_ == Section::metadata && depth_ == 2) metadata_.emplace(key_, value);
    if (section_ == Section::weight_map) {
      if (last_shard_.empty() || value != last_shard_) last_shard_ = path_within_folder(value);
      on_tensor_(key_, last_shard_);
    }
    return true;
  }

  bool null() const { return expect(false); }
  bool boolean(bool /*value*/) const { return expect(false); }
  bool number_unsigned(std::uint64_t /*value*/) const { return expect(false); }
  bool number_integer(std::int64_t /*value*/) const { return expect(false); }
  bool number_float(double /*value*/, const std::string& /*spelling*/) const { return expect(false); }
  bool binary(nlohmann::json::binary_t& /*value*/) const { return expect(false); }

  bool parse_error(std::size_t position, const std::string& token, const nlohmann::json::exception& /*error*/) const {
    json_.refuse_syntax(position, token);
  }

 private:
  /// The member of the outermost object that is being read.
  enum class Section { weight_map, metadata, unknown };

  ShardIndexParser(const InputFile& file, OnTensor on_tensor)
      : json_({&file, 0, file.size()}, "index"), on_tensor_(std::move(on_tensor)) {}

  /// Refuses the index unless the value just read is `in_place`. Outside the weight_map, anything is.
  bool expect(bool in_place) const {
    if (in_place || section_ != Section::weight_map) return true;
    json_.refuse({"its weight_map must map the name of each tensor to the name of a file"});
  }

  /// Goes by the spelling alone, since in the Hugging Face cache every shard is a link to a file in another folder.
  std::string path_within_folder(const std::string& shard) const {
    const std::filesystem::path path(shard);
    bool is_within = path.is_relative() && path.has_filename() && shard.find('\0') == std::string::npos;
    for (const std::filesystem::path& step : path) is_within = is_within && step != "..";
    if (is_within) return path.lexically_normal();
    json_.refuse({"it puts '", excerpt(key_), "' in '", excerpt(shard), "', which is not a file within its folder"});
  }

  JsonText json_;
  OnTensor on_tensor_;
  Metadata metadata_;
  std::string key_;
  std::string last_shard_;
  Section section_ = Section::unknown;
  std::int64_t depth_ = 0;
  bool weight_map_seen_ = false;
};

}  // namespace sinter::detail
