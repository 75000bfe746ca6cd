// cuBLASLt, loaded at first use: it is larger than all of warpfuse, and most users have it already.
#pragma once

#include <cublasLt.h>

#include "warpfuse/view.hpp"

namespace warpfuse::matmul_family {

class CublasLt {
 public:
  /// Throws DeviceError, saying what to install, if it cannot be loaded.
  static const CublasLt& get();

  /// Of the current device, which must be `device`. All threads share it.
  [[nodiscard]] cublasLtHandle_t handle(Device device) const;
  void check(cublasStatus_t status, const char* action) const;

 private:
  CublasLt();
  [[nodiscard]] void* find(const char* name) const;

  void* library_;

 public:
#define WARPFUSE_IMPORT(name)      \
  decltype(&cublasLt##name) name = \
      reinterpret_cast<decltype(&cublasLt##name)>(find("cublasLt" #name))
  WARPFUSE_IMPORT(Create);
  WARPFUSE_IMPORT(GetStatusString);
  WARPFUSE_IMPORT(Matmul);
  WARPFUSE_IMPORT(MatmulAlgoGetHeuristic);
  WARPFUSE_IMPORT(MatmulDescCreate);
  WARPFUSE_IMPORT(MatmulDescDestroy);
  WARPFUSE_IMPORT(MatmulDescSetAttribute);
  WARPFUSE_IMPORT(MatmulPreferenceCreate);
  WARPFUSE_IMPORT(MatmulPreferenceDestroy);
  WARPFUSE_IMPORT(MatmulPreferenceSetAttribute);
  WARPFUSE_IMPORT(MatrixLayoutCreate);
  WARPFUSE_IMPORT(MatrixLayoutDestroy);
  WARPFUSE_IMPORT(MatrixLayoutSetAttribute);
#undef WARPFUSE_IMPORT
};

}  // namespace warpfuse::matmul_family
