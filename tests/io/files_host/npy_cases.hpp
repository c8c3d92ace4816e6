#pragma once

// Reading .npy files: headers, types and conversions.

#include <cstdint>
#include <string>

#include "io/files_host/refusals.hpp"

namespace sinter::test {
namespace {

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

}  // namespace
}  // namespace sinter::test
