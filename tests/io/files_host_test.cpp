// What does not depend on the device: parsing, converting, naming a wrong file, and replacing an old one.

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <string>
#include <vector>

#include "io/files.hpp"
#include "sinter/npy.hpp"
#include "sinter/safetensors.hpp"

using namespace sinter;
using namespace sinter::test;
using namespace std::string_literals;
namespace fs = std::filesystem;

namespace {

using Phrases = std::initializer_list<std::string_view>;

template <class T = float>
Tensor<T, 1> converted(const std::string& file) {
  return load_npy<T, 1>(Folder().write(file), {.convert = true});
}

void npy_is_refused(const std::string& file, Phrases phrases, int line = __builtin_LINE()) {
  check_throws<FormatError>([&] { load_npy<float, 1>(Folder().write(file)); }, phrases, __FILE__, line);
}

void safetensors_is_refused(const std::string& file, Phrases phrases, int line = __builtin_LINE()) {
  check_throws<FormatError>([&] { Safetensors{Folder().write(file)}; }, phrases, __FILE__, line);
}

template <class Stored>
void check_converts_from(const std::string& code, std::initializer_list<Stored> numbers) {
  INFO(code);
  const Values expected(numbers.begin(), numbers.end());
  const std::string shape = "(" + std::to_string(numbers.size()) + ",)";
  check_equal(converted<double>(npy("<" + code, shape, bytes_of(numbers))), expected);
  check_equal(converted<double>(npy(">" + code, shape, big_endian_bytes_of(numbers))), expected);
}

template <class T, class Stored>
bool converts(const std::string& descr, Stored value) {
  try {
    CHECK_EQ(static_cast<long double>(converted<T>(npy(descr, "(1,)", bytes_of({value})))(0)),
             static_cast<long double>(value));
    return true;
  } catch (const FormatError& error) {
    CHECK_NE(std::string(error.what()).find("cannot hold exactly"), std::string::npos);
    return false;
  }
}

std::string repeated(const std::string& words, int times) {
  std::string out;
  for (int i = 0; i < times; ++i) out += words;
  return out;
}

/// The wait status of a child process that runs `body`: 0 where it throws a FormatError that holds `phrase`.
template <class Body>
int status_of_failing_child(std::string_view phrase, Body body) {
  const pid_t child = ::fork();
  REQUIRE_GE(child, 0);
  if (child == 0) {
    try {
      body();
    } catch (const FormatError& error) {
      ::_exit(std::string_view(error.what()).find(phrase) == std::string_view::npos ? 2 : 0);
    }
    ::_exit(1);
  }
  int status = -1;
  CHECK_EQ(::waitpid(child, &status, 0), child);
  return status;
}

void limit_file_size(rlim_t bytes, void (*on_excess)(int)) {
  const rlimit limit = {bytes, bytes};
  ::setrlimit(RLIMIT_FSIZE, &limit);
  std::signal(SIGXFSZ, on_excess);
}

const std::string two_floats = bytes_of<float>({1, 2});
const std::string one_tensor = entry("x", "F32", "[2]", "[0,8]");

}  // namespace

TEST_CASE("npy: headers as other writers spell them") {
  for (const char* header : {
           R"({"shape":(2,),"fortran_order":False,"descr":"<f4"})",
           "{u'descr': u'<f4', u'fortran_order': False, u'shape': (2L,), }",
           " { 'fortran_order' : True ,\n\t'shape' : ( 2 , ) , 'descr' : '=f4' , }   \n",
           "{'descr': 'f4', 'fortran_order': False, 'shape': (2,)}",
       }) {
    INFO(std::string(header));
    for (const char version : {'\1', '\2', '\3'}) {
      check_equal(load_npy<float, 1>(Folder().write(npy_with_header(header, two_floats + "trailing", version))),
                  {1, 2});
    }
  }
  CHECK_EQ(sizes(load_npy<float, 2>(Folder().write(npy("<f4", "(1, 2,)", two_floats)))), Sizes{1, 2});
}

TEST_CASE("npy: every type of number converts, in either byte order") {
  check_converts_from<std::int8_t>("i1", {-128, 127});
  check_converts_from<std::int16_t>("i2", {-32768, 258});
  check_converts_from<std::int32_t>("i4", {INT32_MIN, 16777217});
  check_converts_from<std::int64_t>("i8", {INT64_MIN, 4294967298});
  check_converts_from<std::uint8_t>("u1", {0, 255});
  check_converts_from<std::uint16_t>("u2", {65535, 258});
  check_converts_from<std::uint32_t>("u4", {UINT32_MAX, 258});
  check_converts_from<std::uint64_t>("u8", {UINT64_MAX, 258});
  check_converts_from<float16>("f2", {-2.5, 65504, 0x1p-24});
  check_converts_from<float>("f4", {-2.5f, 0x1p-149f, std::nanf("")});
  check_converts_from<double>("f8", {0.1, -inf});
  check_converts_from<long double>("f" + std::to_string(sizeof(long double)), {0.1L, -2.5L});
  check_equal(converted<float>(npy("<f8", "(3,)", bytes_of<double>({0.1, 16777217, 1e300}))), {0.1f, 16777216, inf});
  check_equal(converted<bfloat16>(npy("<i4", "(2,)", bytes_of<std::int32_t>({257, 259}))), {256, 260});
}

TEST_CASE("npy: an integer or bool target takes exactly the values that it can hold") {
  for (const double value : {0.0, -0.0, 1.0}) CHECK(converts<bool>("<f8", value));
  for (const double value : {2.0, -1.0, 0.5}) CHECK_FALSE(converts<bool>("<f8", value));
  for (const int value : {0, 255}) CHECK(converts<std::uint8_t>("<i4", value));
  for (const int value : {-1, 256}) CHECK_FALSE(converts<std::uint8_t>("<i4", value));
  for (const float value : {-0x1p31f, 0x1p31f - 128}) CHECK(converts<std::int32_t>("<f4", value));
  for (const float value : {0x1p31f, -0x1p31f - 256, -0.5f}) CHECK_FALSE(converts<std::int32_t>("<f4", value));
  for (const double value : {-0x1p63, 0x1p63 - 1024}) CHECK(converts<std::int64_t>("<f8", value));
  for (const double value : {0x1p63, inf, -inf, not_a_number}) CHECK_FALSE(converts<std::int64_t>("<f8", value));
  CHECK(converts<std::int64_t>("<u8", std::uint64_t{INT64_MAX}));
  CHECK_FALSE(converts<std::int64_t>("<u8", std::uint64_t{INT64_MAX} + 1));
  CHECK_FALSE(converts<std::int32_t>("<u4", UINT32_MAX));
}

TEST_CASE("npy: the wrong type or rank is named with its cure") {
  npy_is_refused(npy("<f8", "(1,)", two_floats),
                 {"load_npy: '", "holds float64, not float", "Ask for double", ".convert"});
  npy_is_refused(npy("<i2", "(4,)", two_floats), {"holds int16, not float. Pass {.convert = true}"});
  npy_is_refused(npy("<f4", "(1, 2)", two_floats), {"has rank 2 (shape [1, 2]), not 1"});
  npy_is_refused(npy("<f4", "(" + repeated("1,", 9) + ")", two_floats), {"has rank 9", "at most 8"});
  npy_is_refused(npy("|O", "(2,)"), {"pickled Python objects"});
  npy_is_refused(npy("<U3", "(2,)"), {"'<U3'", "strings"});
  npy_is_refused(npy("<c8", "(1,)", two_floats), {"complex"});
  npy_is_refused(npy("<M8[ns]", "(1,)", two_floats), {"dates"});
  npy_is_refused(npy("<V2", "(4,)", two_floats), {"bfloat16", "safetensors"});
  npy_is_refused(npy("", "(2,)", two_floats), {"unknown"});
  npy_is_refused(npy_with_header("{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': (2,)}"), {"structured"});
}

TEST_CASE("npy: a damaged header is refused") {
  for (const char* shape :
       {"(-2,)", "(2)", "[2]", "(2.0,)", "(,)", "(2 1)", "((2,),)", "(9223372036854775808,)", "(2,"}) {
    npy_is_refused(npy("<f4", shape, two_floats), {"damaged header: expected"});
  }
  npy_is_refused(npy("<f4", "(2,)", two_floats, "0"), {"True or False"});
  npy_is_refused(npy("<f4", "(2,), 'shape': (1,)", two_floats), {"'shape' is unknown or repeated"});
  npy_is_refused(npy("<f4", "(2,), 'other': 1", two_floats), {"'other' is unknown"});
  npy_is_refused(npy("<f4", "(2,)} {", two_floats), {"nothing after"});
  npy_is_refused(npy_with_header("{'descr': '<f4', 'shape': (2,)}", two_floats), {"lacks"});
  npy_is_refused(npy_with_header("{'descr", two_floats), {"quoted string"});
  npy_is_refused(npy_with_header("{}", "", 4), {"version 4.0"});

  std::string as_text = npy("<f4", "(2,)", two_floats);
  npy_is_refused(as_text.insert(as_text.find('\n'), "\r"), {"line ends", "binary"});
}

TEST_CASE("safetensors: headers as other writers spell them") {
  for (const std::string& json : {
           "{" + one_tensor + "}" + std::string(1000, ' '), "\n {\n" + one_tensor + "\t}\r\n",
           R"({"x":{"data_offsets":[0,8],"shape":[2],"dtype":"F32"},"__metadata__":{"dtype":"x"}})"s,
           R"({"__metadata__":null,)" + one_tensor + "}", "{" + entry(R"(\u0078)", "F32", "[2]", "[0,8]") + "}",
           R"({"x":{"new":[{"shape":[-1]},null,1.5],"dtype":"F32","shape":[2],"data_offsets":[0,8],"last":{}}})"s,
           "{" + entry("end", "I8", "[0]", "[8,8]") + "," + one_tensor + "," + entry("start", "F64", "[5,0]", "[0,0]") +
               "}",
           "{" + one_tensor + "}" + std::string(0x0280 - one_tensor.size() - 2, ' '),  // Starts as a pickle does.
       }) {
    INFO(json);
    check_equal(Safetensors(Folder().write(safetensors(json, two_floats))).get<float, 1>("x"), {1, 2});
  }
  const std::string escaped = "{" + entry(R"(\u00e9\/\ud83d\ude00)", "F32", "[2]", "[0,8]") + "}";
  CHECK(Safetensors(Folder().write(safetensors(escaped, two_floats))).contains("é/😀"));
}

TEST_CASE("safetensors: a missing name or an unreadable type costs only that tensor") {
  const std::string json = "{" + entry("bert.pooler.weight", "F32", "[2]", "[0,8]") + "," +
                           entry("packed", "F8_E4M3", "[3]", "[8,11]") + "}";
  const Safetensors file(Folder().write(safetensors(json, two_floats + "abc")));
  check_equal(file.get<float, 1>("bert.pooler.weight"), {1, 2});
  CHECK_EQ(file.dtype("packed"), "F8_E4M3");
  check_throws<FormatError>([&] { file.get<float, 1>("packed", {.convert = true}); }, {"'packed'", "'F8_E4M3'"});
  check_throws<FormatError>([&] { file.get<float, 1>("pooler.weight"); },
                            {"no tensor 'pooler.weight'", "Did you mean 'bert.pooler.weight'?"});
  check_throws<FormatError>([] { Safetensors(Folder().write(safetensors("{}"))).shape("x"); }, {"nor any other"});
}

TEST_CASE("safetensors: a damaged header is refused") {
  const auto refused = [](const std::string& entries, std::string_view phrase, int line = __builtin_LINE()) {
    safetensors_is_refused(safetensors("{" + entries + "}", two_floats), {"damaged", phrase}, line);
  };
  for (const char* shape : {"[-2]", "[2.0]", "2", "[[2]]", "[\"2\"]", "null", "{}", "[9223372036854775808]"}) {
    refused(entry("x", "F32", shape, "[0,8]"), "the shape of 'x' must be");
  }
  for (const char* offsets : {"[0]", "[0,8,8]", "[]", "[-8,0]", "[0,18446744073709551616]", "true"}) {
    refused(entry("x", "F32", "[2]", offsets), "the data_offsets of 'x' must be");
  }
  for (const char* metadata : {R"({"a":1})", R"({"a":{}})", R"({"a":null})", "[]", "\"a\""}) {
    refused(one_tensor + R"(,"__metadata__":)" + metadata, "must map strings to strings");
  }
  refused(R"("x":{"dtype":4,"shape":[2],"data_offsets":[0,8]})", "the dtype of 'x' must be");
  refused(R"("x":{"dtype":"F32","shape":[2]})", "'x' lacks");
  refused(R"("x":[])", "'x' must be an object");
  refused(R"("x":{"dtype":"F32","dtype":"I32","shape":[2],"data_offsets":[0,8]})", "'dtype' is repeated");
  refused(one_tensor + R"(,"__metadata__":{},"__metadata__":{})", "'__metadata__' is repeated");
  refused(one_tensor + R"(,"__metadata__":{"a":"b","a":"c"})", "'a' is repeated");
  refused(one_tensor + "," + entry(R"(\u0078)", "F32", "[0]", "[8,8]"), "'x' is there twice");
  refused(entry("x", "F32", "[1]", "[4,8]"), "'x' leaves a gap");
  refused(entry("x", "F32", "[1]", "[0,4]"), "4 trailing bytes");
  refused(one_tensor + ",", "not valid JSON");
  refused(one_tensor + "}{", "not valid JSON");
  refused(entry("\xFF", "F32", "[2]", "[0,8]"), "UTF-8");
  refused(one_tensor + "}\0{"s, "zero byte");
}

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

TEST_CASE("a save that fails or is killed leaves the old file whole") {
  const Folder folder;
  const Path path = folder.write("the old file");
  const Tensor x = from_vector<float>(std::vector<float>(100'000, 1), {100'000});
  for (const bool as_npy : {true, false}) {
    const auto save_within = [&](rlim_t bytes, void (*on_excess)(int)) {
      return status_of_failing_child("left as it was: File too large. Free some space", [&] {
        limit_file_size(bytes, on_excess);
        as_npy ? save_npy(path, x) : save_safetensors(path, {{"x", x}});
      });
    };
    const std::ptrdiff_t files = folder.file_count();
    for (const rlim_t bytes : {0, 20, 400'000}) CHECK_EQ(save_within(bytes, SIG_IGN), 0);
    CHECK_EQ(folder.file_count(), files);
    const int status = save_within(200'000, [](int /*signal*/) { std::raise(SIGKILL); });
    CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    CHECK_EQ(contents(path), "the old file");
  }
  save_npy(path, x);
  CHECK_EQ(load_npy<float, 1>(path).numel(), 100'000);
}

TEST_CASE("entries that cannot be saved are refused before the file is touched") {
  const Folder folder;
  const Path path = folder.write("the old file");
  const Tensor x = from_vector<float>({1, 2}, {2});
  check_throws<ValueError>([&] { save_safetensors(path, {{"a", x}, {"b", x}, {"a", x}}); }, {"'a' is given twice"});
  check_throws<ValueError>([&] { save_safetensors(path, {{"__metadata__", x}}); }, {"reserved"});
  check_throws<ValueError>([&] { save_safetensors(path, {{"\xE9", x}}); }, {"UTF-8"});
  check_throws<ValueError>([&] { save_safetensors(path, {}, {{"key", "\xE9"}}); }, {"UTF-8"});
  check_throws<ValueError>([&] { save_npy(path, Tensor<float, 0>{}); }, {"not bound"});
  CHECK_EQ(contents(path), "the old file");
  CHECK_EQ(folder.file_count(), 1);
}

TEST_CASE("a save keeps permissions and goes through links") {
  const Folder folder;
  const Tensor x = from_vector<float>({1, 2}, {2});
  const Path old = folder.write("the old file");
  const Path fresh = folder / std::string(255, 'n');
  save_npy(fresh, x);
  CHECK(fs::status(fresh).permissions() == fs::status(old).permissions());

  fs::permissions(old, fs::perms{0660});
  fs::create_directory(folder / "links");
  fs::create_symlink("../file", folder / "links/first");
  fs::create_symlink(folder / "links/first", folder / "second");
  save_npy(folder / "second", x);
  CHECK(fs::is_symlink(folder / "second"));
  CHECK(fs::is_symlink(folder / "links/first"));
  CHECK(fs::status(old).permissions() == fs::perms{0660});
  CHECK_EQ(contents(old), contents(fresh));

  fs::create_symlink("not yet", folder / "dangling");
  save_npy(folder / "dangling", x);
  CHECK_EQ(contents(folder / "not yet"), contents(fresh));
}

TEST_CASE("a write-protected file is not replaced") {
  const Folder folder;
  const Path path = folder.write("the old file");
  fs::permissions(folder.path(), fs::perms::all);
  fs::permissions(path, fs::perms{0444});
  const int status = status_of_failing_child("Permission denied. Check the permissions", [&] {
    constexpr uid_t nobody = 65534;
    if (::geteuid() == 0 && ::seteuid(nobody) != 0) ::_exit(0);  // Root may write anything.
    save_safetensors(path, {});
  });
  CHECK_EQ(status, 0);
  CHECK_EQ(contents(path), "the old file");
}
