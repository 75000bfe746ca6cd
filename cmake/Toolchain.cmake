# Languages, and the flags that all of our own targets share.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "warpfuse needs GCC 12 or later, and ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_VERSION}. "
                      "On Debian or Ubuntu:\n  apt-get install g++-12\n"
                      "Then build in a new folder, with CXX=g++-12 in the environment.")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(WARPFUSE_CCACHE ccache)
if(WARPFUSE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${WARPFUSE_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${WARPFUSE_CCACHE})
endif()

set(WARPFUSE_WITH_CUDA OFF)
if(WARPFUSE_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
  set(nvcc_version 0)
  if(CMAKE_CUDA_COMPILER)
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_banner)
    string(REGEX REPLACE ".*release ([0-9.]+).*" "\\1" nvcc_version "${nvcc_banner}")
    set(WARPFUSE_NO_CUDA_CAUSE "the nvcc found was version ${nvcc_version}")
  else()
    set(WARPFUSE_NO_CUDA_CAUSE "nvcc was not found")
  endif()
  if(nvcc_version VERSION_GREATER_EQUAL 13)
    set(WARPFUSE_WITH_CUDA ON)
  elseif(WARPFUSE_CUDA STREQUAL "AUTO")
    message(WARNING "Building the CPU back end alone: CUDA needs nvcc 13, and ${WARPFUSE_NO_CUDA_CAUSE}.")
  else()
    message(FATAL_ERROR "WARPFUSE_CUDA=ON needs nvcc 13 on the PATH, and ${WARPFUSE_NO_CUDA_CAUSE}.")
  endif()
else()
  set(WARPFUSE_NO_CUDA_CAUSE "WARPFUSE_CUDA was OFF")
endif()

if(WARPFUSE_WITH_CUDA)
  # Hopper's code runs nowhere else, so it needs no PTX. The others keep theirs for later cards.
  string(REPLACE "," ";" architectures "${WARPFUSE_CUDA_ARCHITECTURES}")
  list(TRANSFORM architectures REPLACE "^90a?$" "90a-real")
  set(CMAKE_CUDA_ARCHITECTURES 80)  # for the compiler check: CMake 3.25 cannot spell 90a there
  set(CMAKE_CUDA_RUNTIME_LIBRARY None)  # linked by name, so that C++-only users get it too
  enable_language(CUDA)
  set(CMAKE_CUDA_ARCHITECTURES ${architectures})
endif()

# Integer sums wrap, as in NumPy.
set(WARPFUSE_HOST_FLAGS -Wall -Wextra -fwrapv -fno-math-errno -fno-trapping-math)

function(warpfuse_compile_options target)
  set(host ${WARPFUSE_HOST_FLAGS})
  set(device --expt-relaxed-constexpr)
  if(WARPFUSE_UNOPTIMIZED_KERNELS)
    list(APPEND device --Ofast-compile=max)
  endif()
  if(WARPFUSE_WERROR)
    list(APPEND host -Werror)
    list(APPEND device -Werror=all-warnings)
  endif()
  list(JOIN host "," host_through_nvcc)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:${host}>"
    "$<$<COMPILE_LANGUAGE:CUDA>:${device};-Xcompiler=${host_through_nvcc}>")
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(${target} PRIVATE WARPFUSE_WITH_CUDA=$<BOOL:${WARPFUSE_WITH_CUDA}>)
endfunction()
