# Finds everything first, so that one message can name all that is missing.
set(missing "")

find_package(hwy 1.0.3 CONFIG QUIET)
if(NOT hwy_FOUND)
  list(APPEND missing libhwy-dev)
endif()

find_package(OpenMP QUIET COMPONENTS CXX)
if(NOT OpenMP_CXX_FOUND)
  list(APPEND missing libomp-dev)
endif()

find_library(WARPFUSE_OPENBLAS NAMES libopenblasp.a libopenblas.a PATH_SUFFIXES openblas-pthread
             DOC "OpenBLAS's static library")
if(NOT WARPFUSE_OPENBLAS)
  list(APPEND missing libopenblas-pthread-dev)
endif()

if(WARPFUSE_PYTHON)
  find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
  if(NOT Python_FOUND)
    list(APPEND missing python3-dev)
  endif()
endif()

if(WARPFUSE_TESTS)
  find_package(GTest QUIET)
  if(NOT GTest_FOUND)
    list(APPEND missing libgtest-dev)
  endif()
endif()

if(missing)
  list(JOIN missing " " packages)
  message(FATAL_ERROR "warpfuse needs system packages that were not found (Highway must be 1.0.3 or later). "
                      "On Debian or Ubuntu:\n  apt-get install ${packages}")
endif()

if(WARPFUSE_WITH_CUDA)
  find_package(CUDAToolkit 13 REQUIRED)
endif()
