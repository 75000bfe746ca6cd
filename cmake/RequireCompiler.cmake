# Runs before project(), whose own complaint does not say what to install.
if(NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX} AND NOT CMAKE_TOOLCHAIN_FILE)
  find_program(WARPFUSE_ANY_CXX NAMES c++ g++ clang++)
  if(NOT WARPFUSE_ANY_CXX)
    message(FATAL_ERROR "warpfuse needs a C++20 compiler. On Debian or Ubuntu: apt-get install g++")
  endif()
endif()
