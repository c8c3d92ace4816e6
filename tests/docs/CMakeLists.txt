# The tutorial's program, and the reference against the headers. cmake/compiler_tests.cmake compiles the other code blocks.

find_package(Python3 3.10 COMPONENTS Interpreter QUIET)
set(script_reference check_reference.py)
set(script_reference_checker check_reference_test.py)
set(script_excerpts check_excerpts.py)
foreach(name IN ITEMS reference reference_checker excerpts)
  if(Python3_FOUND)
    add_test(NAME docs.${name} COMMAND "${Python3_EXECUTABLE}" -B "${CMAKE_CURRENT_SOURCE_DIR}/${script_${name}}")
  else()
    sinter_skip(docs.${name} "checking the reference needs Python 3.10 or later")
  endif()
endforeach()

# The tests of modules, data and files take the same code through the sanitizers.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  return()
endif()

sinter_why_not(reason host sinter::safetensors)
if(reason)
  sinter_skip(docs.tutorial.host "${reason}")
  return()
endif()

set(page "${PROJECT_SOURCE_DIR}/docs/tutorial.md")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${page}")
file(READ "${page}" text)
if(NOT text MATCHES "\n```cpp main[.]cpp\n([^`]+)```")
  message(FATAL_ERROR "${page} has no code block marked `cpp main.cpp`, or that block holds a backquote.")
endif()
set(program "${CMAKE_MATCH_1}")
file(CONFIGURE OUTPUT tutorial.cpp CONTENT "@program@" @ONLY)

sinter_add_program(docs.tutorial.host "${CMAKE_CURRENT_BINARY_DIR}/tutorial.cpp" host UNOPTIMISED sinter::safetensors)
set(good "(9[5-9][.0-9]*|100)% right\n")
set(chance "[2-7][0-9]([.][0-9]+)?% right\n")
sinter_add_run(docs.tutorial.host host COMMAND docs.tutorial.host
  EXPECT "epoch 5: ${good}a new model: ${chance}once loaded: ${good}")
