# A family needs no entry here: its files are found by their extension.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
if(WARPFUSE_WITH_CUDA)
  file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS *.cu)
endif()

include(${PROJECT_SOURCE_DIR}/cmake/OpenBLAS.cmake)
set(openblas ${CMAKE_CURRENT_BINARY_DIR}/openblas.o)
warpfuse_private_openblas(${openblas})

add_library(warpfuse STATIC ${cuda_sources} ${sources} ${openblas})
add_library(warpfuse::warpfuse ALIAS warpfuse)
warpfuse_compile_options(warpfuse)
target_compile_features(warpfuse PUBLIC cxx_std_20)
target_include_directories(warpfuse PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                           $<INSTALL_INTERFACE:include>)
target_link_libraries(warpfuse PRIVATE hwy::hwy OpenMP::OpenMP_CXX)
if(WARPFUSE_WITH_CUDA)
  target_link_libraries(warpfuse PRIVATE CUDA::cudart_static)
endif()

set_property(SOURCE core/version.cpp PROPERTY COMPILE_DEFINITIONS WARPFUSE_VERSION="${PROJECT_VERSION}")
set_property(SOURCE cuda/absent.cpp PROPERTY COMPILE_DEFINITIONS WARPFUSE_NO_CUDA_CAUSE="${WARPFUSE_NO_CUDA_CAUSE}")
list(JOIN architectures " and " architecture_names)
string(REPLACE "-real" "" architecture_names "${architecture_names}")
string(REGEX REPLACE "([0-9]+a?)" "sm_\\1" architecture_names "${architecture_names}")
if(WARPFUSE_UNOPTIMIZED_KERNELS)
  string(APPEND architecture_names " without optimization")
endif()
set_property(SOURCE cuda/device.cu PROPERTY COMPILE_DEFINITIONS WARPFUSE_CUDA_ARCHITECTURES="${architecture_names}")

# The kernels need vectors of a fixed size, at least 128 bits wide. Naming the targets also keeps
# newer Highways from compiling each kernel a dozen times.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(warpfuse PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-mssse3>)
  set(simd_targets "HWY_SSSE3|HWY_AVX2|HWY_AVX3")
  target_compile_definitions(warpfuse PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:HWY_DISABLED_TARGETS=~(${simd_targets})>")
else()
  target_compile_definitions(warpfuse PRIVATE $<$<COMPILE_LANGUAGE:CXX>:HWY_COMPILE_ONLY_STATIC>)
endif()

if(WARPFUSE_SANITIZE)
  warpfuse_sanitize_library(warpfuse)
endif()
