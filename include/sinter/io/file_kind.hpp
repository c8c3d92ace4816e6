#pragma once

// Recognises a file by its first bytes, so that an error can say what the file is and what to do with it.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "sinter/core/errors.hpp"

namespace sinter::detail {

inline constexpr std::string_view npy_magic = "\x93NUMPY";
inline constexpr std::string_view white_space = " \t\r\n";
/// A safetensors file starts with the length of its header, in this many bytes.
inline constexpr std::size_t safetensors_length_bytes = 8;
/// A file is recognised from this many bytes at its start, which reach the name of a zip archive's first entry.
inline constexpr std::size_t bytes_to_recognise = 512;
/// An error about a header quotes this many bytes from the place where it went wrong.
inline constexpr std::size_t quoted_header_bytes = 24;

/// Reads an unsigned little-endian number, which is how .npy and safetensors files give the length of their header.
inline std::uint64_t read_little_endian(std::string_view bytes) {
  std::uint64_t number = 0;
  for (std::size_t i = bytes.size(); i-- > 0;) number = number << 8 | static_cast<unsigned char>(bytes[i]);
  return number;
}

inline std::string little_endian_bytes(std::uint64_t number, std::size_t count) {
  std::string bytes;
  for (; bytes.size() < count; number >>= 8) bytes += static_cast<char>(number & 0xFF);
  return bytes;
}

inline std::string_view skip_space(std::string_view words) {
  return words.substr(std::min(words.find_first_not_of(white_space), words.size()));
}

inline bool is_text(std::string_view bytes) {
  return std::all_of(bytes.begin(), bytes.end(), [](char letter) {
    const auto code = static_cast<unsigned char>(letter);
    return (code >= ' ' && code != 0xFF) || white_space.find(letter) != std::string_view::npos;
  });
}

/// Safetensors has no magic number: it starts with a length, which is not text, and then a JSON object.
inline bool looks_like_safetensors(std::string_view file) {
  if (file.size() <= safetensors_length_bytes) return false;
  const std::string_view length = file.substr(0, safetensors_length_bytes);
  if (is_text(length) || length.starts_with(npy_magic)) return false;
  return skip_space(file.substr(safetensors_length_bytes, read_little_endian(length))).starts_with('{');
}

inline const char* describe_zip(std::string_view start) {
  if (start.find("data.pkl") != std::string_view::npos) {
    return "is a PyTorch checkpoint (.pt, .pth or .bin), which is a zipped pickle. Convert it in Python: "
           "safetensors.torch.save_file(torch.load(path, weights_only=True), 'model.safetensors')";
  }
  return "is a zip archive, as an .npz is. Unzip it: an .npz holds one .npy file for each array, for load_npy";
}

/// Returns text without the byte order mark and the white space that it may start with.
inline std::string_view first_words(std::string_view start) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (start.starts_with(byte_order_mark)) start.remove_prefix(byte_order_mark.size());
  return skip_space(start);
}

/// A safetensors file can start with a brace too, but as part of a length, which is not text.
inline bool is_json(std::string_view start) {
  return is_text(start.substr(0, safetensors_length_bytes)) && first_words(start).starts_with('{');
}

inline const char* describe_text(std::string_view start) {
  start = first_words(start);
  if (start.starts_with("version https://")) {
    return "is a Git LFS pointer, not the data that it stands for. Run `git lfs pull`, or download the file itself";
  }
  if (start.starts_with('<')) {
    return "is an HTML or XML page, probably a server's error or login page. Download the file again by its direct "
           "link";
  }
  if (start.starts_with('{')) {
    return "is JSON text: a server's error, a configuration or the index of a sharded model. Name the file that holds "
           "the data, or download it again";
  }
  return "is text. If it is a table, read it in Python (numpy.loadtxt) and write it with numpy.save; if it is a "
         "server's message, download the file again";
}

/// Says what a file is, going by how it starts, and what to do about it. Returns null for an unknown kind of file.
inline const char* describe_file(std::string_view file) {
  const std::string_view start = file.substr(0, bytes_to_recognise);
  if (start.empty()) return "is empty: a download or a save was cut off. Get the file again";
  if (start.starts_with(npy_magic)) return "is a NumPy .npy file. Read it with load_npy, from <sinter/npy.hpp>";
  if (looks_like_safetensors(file)) {
    return "is a safetensors file. Open it with Safetensors, from <sinter/safetensors.hpp>";
  }
  // Copying as text replaces the first byte of the magic string with several, which moves the rest a little.
  constexpr std::size_t damaged_magic_bytes = 12;
  if (start.substr(0, damaged_magic_bytes).find("NUMPY") != std::string_view::npos) {
    return "is an .npy file that was damaged by being copied as text. Copy it again, as binary";
  }
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return describe_zip(start);
  // A pickle starts with the opcode PROTO and a protocol number from 2 to 5.
  if (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) {
    return "is a Python pickle (.pkl, or an old .pt or .bin), which only Python can read. Load it there, and write it "
           "with numpy.save or safetensors.torch.save_file";
  }
  if (start.starts_with("\x1F\x8B")) return "is compressed with gzip. Unpack it with gunzip";
  if (start.starts_with("\x89HDF")) {
    return "is an HDF5 file. Read it in Python (h5py), and write it with numpy.save or safetensors.numpy.save_file";
  }
  if (start.starts_with("GGUF")) return "is a GGUF model. Download the model's .safetensors file instead";
  if (start.find_first_not_of('\0') == std::string_view::npos) {
    return "starts with nothing but zeros: a download or a save did not finish. Get the file again";
  }
  return is_text(start) ? describe_text(start) : nullptr;
}

/// Throws for a file that does not start as the `expected` format does.
[[noreturn]] inline void fail_as_foreign(const std::string& subject, std::string_view file, const char* expected) {
  if (const char* description = describe_file(file)) fail<FormatError>({subject, " ", description});
  fail<FormatError>({subject, " is not ", expected, ", nor any other format known here. Check the path, and the ",
                     "program that wrote it"});
}

[[noreturn]] inline void fail_as_cut_off(const std::string& subject, const char* part, std::uint64_t needed,
                                         std::uint64_t present) {
  fail<FormatError>({subject, " is cut off: its ", part, " needs ", needed, " bytes, but only ", present,
                     " are there. Download or save it again"});
}

[[noreturn]] inline void fail_as_damaged(const std::string& subject, const char* part,
                                         std::initializer_list<Phrase> problem) {
  fail<FormatError>({subject, " has a damaged ", part, ": ", text(problem), ". Download or save it again"});
}

}  // namespace sinter::detail
