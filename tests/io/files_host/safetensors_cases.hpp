#pragma once

// Reading safetensors files: headers and names.

#include <string>

#include "io/files_host/refusals.hpp"

namespace sinter::test {
namespace {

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
                           entry("packed", "F6_E2M3", "[4]", "[8,11]") + "}";
  const Safetensors file(Folder().write(safetensors(json, two_floats + "abc")));
  check_equal(file.get<float, 1>("bert.pooler.weight"), {1, 2});
  CHECK_EQ(file.dtype("packed"), "F6_E2M3");
  check_throws<FormatError>([&] { file.get<float, 1>("packed", {.convert = true}); }, {"'packed'", "'F6_E2M3'"});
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

}  // namespace
}  // namespace sinter::test
