# cmake -DEXPECT=regex -DEXIT=status -P expect_output.cmake -- command...
# Checks both the output and the exit status, where ctest checks only one.

cmake_minimum_required(VERSION 3.25)
include("${CMAKE_CURRENT_LIST_DIR}/command.cmake")

if(NOT EXIT)
  set(EXIT 0)
endif()
execute_process(COMMAND ${command} RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
message("${output}")
if(NOT status STREQUAL EXIT)
  message(FATAL_ERROR "The exit status is ${status}, not ${EXIT}.")
elseif(NOT EXPECT STREQUAL "" AND NOT output MATCHES "${EXPECT}")
  message(FATAL_ERROR "The output does not match: ${EXPECT}")
endif()
