cmake_minimum_required(VERSION 3.25)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")

include(cmake/RequireCompiler.cmake)
project(warpfuse VERSION ${version} LANGUAGES CXX)

set(WARPFUSE_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO (if nvcc is found)")
set(WARPFUSE_CUDA_ARCHITECTURES "80,90a" CACHE STRING "Comma-separated: 80 runs on every later card, 90a is Hopper's")
option(WARPFUSE_PYTHON "Build the Python module" OFF)
option(WARPFUSE_TESTS "Build the C++ tests" OFF)
option(WARPFUSE_WERROR "Treat compiler warnings as errors" OFF)
option(WARPFUSE_BUNDLE_OPENMP "Install libgomp beside the Python module" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(src)
include(cmake/Install.cmake)
if(WARPFUSE_PYTHON)
  add_subdirectory(bindings)
endif()
if(WARPFUSE_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/package)
endif()
