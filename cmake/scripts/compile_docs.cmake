# cmake -DROOT=folder -DOUTPUT=docs.cpp|docs.cu -DABSENT=regex -P compile_docs.cmake -- compiler flags...
#
# Pastes the code blocks of README.md and docs/ into one file, and compiles it. Each page has a namespace, which holds
# its `global` blocks and then one function with a scope for each other block. A .cu file takes the `cuda` blocks, with
# the `cpp global` ones of their pages. Headers and pages that match ABSENT need a library that is not here.
# Blocks with any other word after the language, such as `cpp api`, are checked in tests/docs.

cmake_minimum_required(VERSION 3.25)
include("${CMAKE_CURRENT_LIST_DIR}/command.cmake")

set(language cpp)
if(OUTPUT MATCHES "\\.cu$")
  set(language cuda)
endif()

function(count_lines text result)
  string(REGEX REPLACE "[^\n]+" "" newlines "${text}")
  string(LENGTH "${newlines}" ${result})
  return(PROPAGATE ${result})
endfunction()

# Sets `globals` and `body`, and `wanted` if the page has a block in our language.
function(read_page page)
  set(globals "")
  set(body "")
  set(wanted FALSE)
  set(line 1) # of the first newline in `rest`, plus one
  file(READ "${page}" rest)
  string(PREPEND rest "\n")
  while(rest MATCHES "\n *```(cpp|cuda)( global)? *\n")
    set(fence "${CMAKE_MATCH_0}")
    set(kind ${CMAKE_MATCH_1})
    set(global "${CMAKE_MATCH_2}")
    string(FIND "${rest}" "${fence}" start)
    string(LENGTH "${fence}" length)
    math(EXPR start "${start} + ${length} - 1")
    string(SUBSTRING "${rest}" 0 ${start} before)
    string(SUBSTRING "${rest}" ${start} -1 rest)
    count_lines("${before}" passed)
    math(EXPR line "${line} + ${passed}")
    string(FIND "${rest}" "```" end)
    if(end EQUAL -1)
      message(FATAL_ERROR "${page}:${line}: this code block is never closed.")
    endif()
    string(SUBSTRING "${rest}" 0 ${end} code)

    set(code "#line ${line} \"${page}\"${code}\n")
    if(kind STREQUAL language)
      set(wanted TRUE)
    endif()
    if(global AND (kind STREQUAL language OR kind STREQUAL "cpp"))
      string(APPEND globals "${code}")
    elseif(kind STREQUAL language)
      string(APPEND body "{\n${code}}\n")
    endif()
  endwhile()
  return(PROPAGATE globals body wanted)
endfunction()

set(includes "#include <iostream>\n")
file(GLOB headers RELATIVE "${ROOT}/include" "${ROOT}/include/sinter/*.hpp")
foreach(header IN LISTS headers)
  if(NOT ABSENT OR NOT header MATCHES "${ABSENT}")
    string(APPEND includes "#include <${header}>\n")
  endif()
endforeach()

set(program "")
file(GLOB_RECURSE pages "${ROOT}/docs/*.md")
file(GLOB readme "${ROOT}/README.md")
foreach(page IN LISTS readme pages)
  read_page("${page}")
  if(NOT wanted)
    continue()
  elseif(ABSENT AND "${globals}${body}" MATCHES "${ABSENT}")
    message("Leaving out ${page}, which uses ${CMAKE_MATCH_0}.")
    continue()
  endif()
  cmake_path(RELATIVE_PATH page BASE_DIRECTORY "${ROOT}" OUTPUT_VARIABLE name)
  string(MAKE_C_IDENTIFIER "${name}" name)
  string(APPEND program "namespace ${name} {\n${globals}void blocks() {\n${body}}\n}\n")
  message("Compiling ${page}")
endforeach()

# Includes belong at the top. Each leaves an empty line, so that errors name the right one.
string(REGEX MATCHALL "\n *#include *[<\"][^>\"\n]+[>\"]" lifted "${program}")
string(REGEX REPLACE "\n *#include[^\n]*" "\n" program "${program}")
list(JOIN lifted "" lifted)
file(WRITE "${OUTPUT}" "${includes}${lifted}\nusing namespace sinter;\n${program}")

execute_process(COMMAND ${command} "${OUTPUT}" COMMAND_ERROR_IS_FATAL ANY)
