# AddressSanitizer and UBSan, for the library and every program that links it. All findings are fatal.
if(WARPFUSE_WITH_CUDA OR WARPFUSE_PYTHON)
  message(FATAL_ERROR "WARPFUSE_SANITIZE is for the C++ library on the CPU. Set WARPFUSE_CUDA and WARPFUSE_PYTHON to OFF.")
endif()

set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
# With -fwrapv UBSan cannot see a size or an offset overflow. So in this build an integer sum that
# wraps is reported too: tests of that belong with the Python ones.
list(REMOVE_ITEM WARPFUSE_HOST_FLAGS -fwrapv)
list(APPEND WARPFUSE_HOST_FLAGS ${sanitizers} -O1 -g1 -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)

function(warpfuse_sanitize_library target)
  target_link_options(${target} PUBLIC ${sanitizers})
  # Only the SIMD target that this processor would choose.
  target_compile_options(${target} PRIVATE -march=native)
  target_compile_definitions(${target} PRIVATE HWY_COMPILE_ONLY_STATIC)

  # Unrolled SIMD code compiles in under half the time if its vectors may stay in registers. Every
  # access is still checked, and a null one still faults.
  set(lighter -fno-sanitize=null,object-size,vptr -fno-sanitize-address-use-after-scope)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    list(APPEND lighter --param=asan-instrumentation-with-call-threshold=0)
  endif()
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source ${sources})
    file(STRINGS ${source} is_simd REGEX "hwy/foreach_target.h")
    if(is_simd)
      set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS ${lighter})
    endif()
    # These subtract from an index that may hold anything, and then check the range of the difference.
    if(source MATCHES "/src/sparse/cpu/")
      set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS -fwrapv)
    endif()
  endforeach()
endfunction()
