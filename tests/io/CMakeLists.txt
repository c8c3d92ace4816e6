# This one is built as a user's program with -ffast-math is, so it shares no code with the other tests.
sinter_add_test(io.fast_math.host fast_math_host_test.cpp host HEADERS_ONLY)
target_compile_options(io.fast_math.host PRIVATE -O2 -ffast-math
  "$<$<AND:$<CXX_COMPILER_ID:Clang>,$<VERSION_GREATER_EQUAL:$<CXX_COMPILER_VERSION>,18>>:-Wno-nan-infinity-disabled>")
target_link_options(io.fast_math.host PRIVATE -ffast-math)
