#pragma once

// What both readers say of a file that is too large, cut off, of another kind, or no regular file.

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <string>

#include "io/files_host/refusals.hpp"

namespace sinter::test {
namespace {

TEST_CASE("limits hold at their edge, and a file that claims more than it holds costs no memory") {
  const std::size_t peak = memory_stats().peak_in_use;
  npy_is_refused(npy("<f4", "(1000000000000,)", two_floats), {"cut off", "4000000000000 bytes", "only 8"});
  npy_is_refused(npy("<f4", "(4294967296, 4294967296)"), {"too many elements"});
  npy_is_refused(npy("<f4", "(0, 4294967296, 4294967296)"), {"too many elements"});
  npy_is_refused(npy("<f4", "(" + repeated("1,", 64) + ")", two_floats), {"has rank 64"});
  npy_is_refused(npy("<f4", "(" + repeated("1,", 65) + ")", two_floats), {"limit of 64"});
  npy_is_refused("\x93NUMPY\2\0\xFF\xFF\xFF\xFF{"s, {"4294967295 bytes", "limit of 10000"});

  const auto with_shape = [](const std::string& shape, const std::string& offsets = "[0,8]") {
    return safetensors("{" + entry("x", "F32", shape, offsets) + "}", two_floats);
  };
  const auto nested = [&](int levels) {
    return with_shape("[2],\"new\":" + repeated("[", levels) + repeated("]", levels));
  };
  safetensors_is_refused(with_shape("[1000000000000]", "[0,4000000000000]"), {"cut off"});
  safetensors_is_refused(with_shape("[4611686018427387906]"), {"too many elements"});  // 8 bytes, modulo 2^64
  safetensors_is_refused(with_shape("[" + repeated("1,", 64) + "2]"), {"limit of 64"});
  safetensors_is_refused(nested(15), {"limit of 16"});
  safetensors_is_refused(nested(100'000), {"limit of 16"});
  safetensors_is_refused(bytes_of<std::uint64_t>({100'000'000}) + "{}", {"cut off"});
  for (const std::uint64_t length : {std::uint64_t{100'000'001}, std::uint64_t{1} << 40, UINT64_MAX}) {
    safetensors_is_refused(bytes_of({length}) + "{}", {"limit of 100000000"});
  }
  CHECK_EQ(memory_stats().peak_in_use, peak);

  CHECK(Safetensors(Folder().write(nested(14))).contains("x"));
  CHECK_EQ(Safetensors(Folder().write(with_shape("[" + repeated("1,", 63) + "2]"))).shape("x").size(), 64);
  std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (2,)}";
  header.resize(10'000, ' ');
  check_equal(converted(npy_with_header(header, two_floats)), {1, 2});
  npy_is_refused(npy_with_header(header + ' ', two_floats), {"limit of 10000"});
}

TEST_CASE("a download that stops at any byte is called cut off") {
  const std::string as_npy = npy("<f4", "(2,)", two_floats);
  for (std::size_t size = 0; size < as_npy.size(); ++size) npy_is_refused(as_npy.substr(0, size), {"cut off"});
  const std::string as_safetensors = safetensors("{" + one_tensor + "}", two_floats);
  for (std::size_t size = 0; size < as_safetensors.size(); ++size) {
    safetensors_is_refused(as_safetensors.substr(0, size), {"cut off"});
  }
}

TEST_CASE("a file of another kind is named by both readers") {
  const auto named = [](const std::string& file, Phrases phrases, int line = __builtin_LINE()) {
    npy_is_refused(file, phrases, line);
    safetensors_is_refused(file, phrases, line);
  };
  const std::string zip = "PK\3\4\x2D"s + std::string(25, '\0');
  named(zip + "arr_0.npy", {".npz", "Unzip"});
  named(zip + "model/data.pkl", {"PyTorch checkpoint", "save_file"});
  named("\x80\4\x95\x10\0\0\0\0\0\0\0}\x94."s, {"pickle", "numpy.save"});
  named("version https://git-lfs.github.com/spec/v1\noid sha256:53aa\nsize 90868376\n", {"Git LFS", "git lfs pull"});
  named("\xEF\xBB\xBF\n<!DOCTYPE html>\n<html><title>404</title>", {"HTML", "Download"});
  named(R"({"error":"Repository not found"})", {"JSON"});
  named("1,2,3\r\n4,5,6\r\n", {"is text", "numpy.loadtxt"});
  named("\x1F\x8B\x08\0\0\0\0\0\0\3"s, {"gunzip"});
  named("\x89HDF\r\n\x1A\n\0\0"s, {"HDF5"});
  named("GGUF\3\0\0\0\x23\1\0\0"s, {"GGUF"});
  named(std::string(4096, '\0'), {"zeros", "did not finish"});
  named("\xEF\xBF\xBDNUMPY\1\0v\0{"s, {"copied as text"});
  named("\x7F\1\2\3\4\5\6\7\1\2\3", {"nor any other format"});
  npy_is_refused(safetensors("{" + one_tensor + "}", two_floats), {"is a safetensors file", "sinter/safetensors.hpp"});
  safetensors_is_refused(npy("<f4", "(2,)", two_floats), {"is a NumPy .npy file", "load_npy"});
}

TEST_CASE("a path that is no regular file is named, and left alone") {
  const Folder folder;
  const Tensor x = from_vector<float>({1, 2}, {2});
  REQUIRE_EQ(::mkfifo((folder / "pipe").c_str(), 0600), 0);
  fs::create_symlink("loop", folder / "loop");
  const auto named = [&](const Path& path, std::string_view phrase) {
    check_throws<FormatError>([&] { load_npy<float, 1>(path); }, {"load_npy", path.native(), phrase});
    check_throws<FormatError>([&] { Safetensors{path}; }, {"Safetensors", path.native(), phrase});
    check_throws<FormatError>([&] { save_npy(path, x); }, {"save_npy", path.native(), phrase});
    check_throws<FormatError>([&] { save_safetensors(path, {}); }, {"save_safetensors", path.native(), phrase});
  };
  named(folder / "missing" / "x", "No such file");
  named("missing/x", "relative to '" + fs::current_path().string());
  named("", "No such file");
  named(folder.path(), "is a directory");
  named(folder / "pipe", "is a pipe");
  named(folder / "loop", "symbolic links");
  CHECK_EQ(folder.file_count(), 2);
}

}  // namespace
}  // namespace sinter::test
