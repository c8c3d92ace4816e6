# cmake -DSOURCE=file -P must_not_compile.cmake -- compiler flags...
# Passes if the compiler refuses the file, and its first error holds the text after `// expect: ` on the first line.

cmake_minimum_required(VERSION 3.25)
include("${CMAKE_CURRENT_LIST_DIR}/command.cmake")

file(READ "${SOURCE}" text)
if(NOT text MATCHES "^// expect: ([^\n]+)")
  message(FATAL_ERROR "The first line of ${SOURCE} must be `// expect: ` and the start of the message.")
endif()
set(expected "${CMAKE_MATCH_1}")

set(ENV{LC_ALL} C)
execute_process(COMMAND ${command} "${SOURCE}" RESULT_VARIABLE failed OUTPUT_VARIABLE output ERROR_VARIABLE output)
string(REGEX MATCH "[^\n]*error( #[0-9]+(-D)?)?: [^\n]*" first_error "${output}")
string(FIND "${first_error}" "${expected}" position)
if(NOT failed)
  message(FATAL_ERROR "${SOURCE} compiled. It should fail with: ${expected}")
elseif(position EQUAL -1)
  message("${output}")
  message(FATAL_ERROR "The first error should hold: ${expected}\nIt is: ${first_error}")
endif()
message("${first_error}")
