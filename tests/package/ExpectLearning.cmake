# Runs `program` on `device`, twice. It must start near chance, end nearly right, and repeat itself.
cmake_minimum_required(VERSION 3.25)

execute_process(COMMAND ${program} ${device} RESULT_VARIABLE status OUTPUT_VARIABLE report ERROR_VARIABLE complaint)
if(complaint MATCHES "^CUDA is off" AND NOT "$ENV{WARPFUSE_REQUIRE_GPU}" STREQUAL "1")
  message("Skipped: ${complaint}")
  return()
endif()
if(NOT status EQUAL 0)
  message(FATAL_ERROR "It ended with ${status}: ${complaint}")
endif()

set(figures "([0-9.]+) +([0-9.]+)%\n")
if(NOT report MATCHES "\n +0 +${figures}.* ${figures}$")
  message(FATAL_ERROR "It printed no losses and accuracies:\n${report}")
endif()
if(NOT (CMAKE_MATCH_1 GREATER 0.5 AND CMAKE_MATCH_2 LESS 50 AND CMAKE_MATCH_3 LESS 0.05 AND CMAKE_MATCH_4 GREATER 97))
  message(FATAL_ERROR "It did not learn:\n${report}")
endif()

execute_process(COMMAND ${program} ${device} OUTPUT_VARIABLE second_report COMMAND_ERROR_IS_FATAL ANY)
if(NOT second_report STREQUAL report)
  message(FATAL_ERROR "Two runs differ:\n${report}\n${second_report}")
endif()
