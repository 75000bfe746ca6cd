# Cuts a private copy of OpenBLAS's matrix products out of its static library, as one object file.
# Its symbols are renamed or local, so it shares no name, thread or setting with any other BLAS in
# the process. It asks src/matmul/cpu/blas.cpp for its settings, instead of the environment.
function(warpfuse_private_openblas object)
  execute_process(COMMAND ${CMAKE_NM} --extern-only ${WARPFUSE_OPENBLAS}
                  OUTPUT_VARIABLE symbols ERROR_QUIET COMMAND_ERROR_IS_FATAL ANY)
  if(symbols MATCHES " U omp_get_max_threads")
    message(FATAL_ERROR "${WARPFUSE_OPENBLAS} is OpenBLAS's OpenMP build, which cannot be held to one thread. "
                        "Set WARPFUSE_OPENBLAS to its pthreads build. On Debian or Ubuntu:\n"
                        "  apt-get install libopenblas-pthread-dev")
  endif()

  set(link "")
  set(rename --redefine-sym=getenv=warpfuse_openblas_setting)
  foreach(name cblas_sgemm cblas_dgemm cblas_cgemm cblas_zgemm openblas_get_config
               blas_memory_alloc blas_memory_free)
    list(APPEND link --require-defined=${name})
    list(APPEND rename --redefine-sym=${name}=warpfuse_${name} --keep-global-symbol=warpfuse_${name})
  endforeach()

  # blas.cpp chooses among three sets of kernels. Defining the others' tables keeps out 20 MB.
  if(symbols MATCHES " D gotoblas_SKYLAKEX\n" AND symbols MATCHES " D gotoblas_HASWELL\n")
    string(REGEX MATCHALL " D gotoblas_[A-Z0-9_]+\n" tables "${symbols}")
    list(FILTER tables EXCLUDE REGEX "_(SKYLAKEX|HASWELL|PRESCOTT)\n")
    list(TRANSFORM tables REPLACE " D (.*)\n" "--defsym=\\1=gotoblas_PRESCOTT")
    list(APPEND link ${tables})
  endif()

  add_custom_command(
    OUTPUT ${object}
    COMMAND ${CMAKE_LINKER} --relocatable -d -z noexecstack ${link} ${WARPFUSE_OPENBLAS} -o ${object}
    # Its clean-up at exit would unmap the buffers under a thread that is still multiplying.
    COMMAND ${CMAKE_OBJCOPY} --strip-debug --remove-section=.fini_array ${rename} ${object}
    DEPENDS ${WARPFUSE_OPENBLAS}
    COMMENT "Making a private copy of OpenBLAS"
    VERBATIM)
endfunction()
