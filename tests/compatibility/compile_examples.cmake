# cmake -DROOT=folder -DRELEASE=commit -DWORK=folder -DPATTERNS=*.cpp[,*.cu] -DABSENT=regex
#       -P compile_examples.cmake -- compiler flags...
#
# Takes a release's examples/ from the git history of ROOT, and runs the compiler on each program that matches
# PATTERNS. A program whose text matches ABSENT needs a library that is not here, and is left out.

cmake_minimum_required(VERSION 3.25)
include("${CMAKE_CURRENT_LIST_DIR}/../../cmake/scripts/command.cmake")

file(REMOVE_RECURSE "${WORK}/examples")
file(MAKE_DIRECTORY "${WORK}")
execute_process(COMMAND git -C "${ROOT}" archive --output "${WORK}/examples.tar" "${RELEASE}" examples
  RESULT_VARIABLE status ERROR_VARIABLE complaint ERROR_STRIP_TRAILING_WHITESPACE)
if(NOT status EQUAL 0)
  if(NOT complaint) # Then git itself did not start.
    set(complaint "${status}")
  endif()
  set(reason "git cannot give the examples of release ${RELEASE} (${complaint}). This needs a clone with its history")
  if("$ENV{CI}" STREQUAL "true")
    message(FATAL_ERROR "Under CI=true this test must run, but ${reason}; in a shallow one, run git fetch --unshallow.")
  endif()
  message("Skipped: ${reason}.")
  return()
endif()
file(ARCHIVE_EXTRACT INPUT "${WORK}/examples.tar" DESTINATION "${WORK}")

string(REPLACE "," ";" patterns "${PATTERNS}")
list(TRANSFORM patterns PREPEND "${WORK}/examples/")
file(GLOB programs RELATIVE "${WORK}" ${patterns})
set(tried 0)
foreach(program IN LISTS programs)
  file(READ "${WORK}/${program}" source)
  if(ABSENT AND source MATCHES "${ABSENT}")
    message("Leaving out ${program}, which needs ${CMAKE_MATCH_0}.")
    continue()
  endif()
  message("Compiling ${program} of release ${RELEASE}")
  math(EXPR tried "${tried} + 1")
  execute_process(COMMAND ${command} "${program}" WORKING_DIRECTORY "${WORK}" RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(SEND_ERROR "${program} of release ${RELEASE} no longer compiles.")
  endif()
endforeach()
if(tried EQUAL 0)
  message(FATAL_ERROR "Release ${RELEASE} has no example to compile.")
endif()
