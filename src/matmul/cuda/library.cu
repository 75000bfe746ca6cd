#include <array>
#include <map>
#include <memory>
#include <utility>

#include "core/promotion.hpp"
#include "core/scratch.hpp"
#include "cuda/launch.cuh"
#include "matmul/cuda/cublaslt.cuh"
#include "matmul/cuda/library.hpp"
#include "matmul/cuda/nest.cuh"
#include "matmul/cuda/results.cuh"

namespace warpfuse::matmul_family {
namespace {

constexpr std::size_t kMostChoicesKept = 1024;
constexpr int kKernelsOffered = 8;

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

cudaDataType type_of(DType dtype) {
  switch (dtype) {
    case DType::f16:
      return CUDA_R_16F;
    case DType::bf16:
      return CUDA_R_16BF;
    case DType::f32:
      return CUDA_R_32F;
    case DType::f64:
      return CUDA_R_64F;
    case DType::c64:
      return CUDA_C_32F;
    default:
      return CUDA_C_64F;
  }
}

cublasComputeType_t compute_type_of(const LibraryShape& shape) {
  if (shape.dtype == DType::f64 || shape.dtype == DType::c128) return CUBLAS_COMPUTE_64F;
  return shape.precision == Precision::tf32 && itemsize(shape.dtype) > 2
             ? CUBLAS_COMPUTE_32F_FAST_TF32
             : CUBLAS_COMPUTE_32F;
}

cublasOperation_t operation_of(const LibraryMatrix& matrix) {
  using enum LibraryMatrix::Use;
  return matrix.use == plain ? CUBLAS_OP_N : matrix.use == transposed ? CUBLAS_OP_T : CUBLAS_OP_C;
}

/// cuBLASLt's descriptors of a shape, and the kernel that it chooses for them.
class Choice {
 public:
  Choice(Device device, const LibraryShape& shape)
      : handle_(lt_.handle(device)),
        operation_(describe_operation(shape)),
        out_(describe_matrix(shape, shape.out, shape.out_dtype)),
        a_(describe_matrix(shape, shape.a, shape.dtype)),
        b_(describe_matrix(shape, shape.b, shape.dtype)) {
    std::array<cublasLtMatmulHeuristicResult_t, kKernelsOffered> offers{};
    int count = 0;
    const cublasStatus_t status = lt_.MatmulAlgoGetHeuristic(
        handle_, operation_.get(), b_.get(), a_.get(), out_.get(), out_.get(),
        preference(shape).get(), kKernelsOffered, offers.data(), &count);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) lt_.check(status, "choose a kernel");
    for (int i = 0; i < count && !found_; ++i) {
      kernel_ = offers[i];
      found_ = std::cmp_less_equal(kernel_.workspaceSize, shape.workspace_bytes);
    }
  }

  [[nodiscard]] bool found() const { return found_; }

  void run(const Context& context, const void* alpha, const void* a, const void* b,
           const void* beta, void* out) const {
    constexpr std::int64_t kAlignment = LibraryCall::kWorkspaceAlignment;
    const auto bytes = static_cast<std::int64_t>(kernel_.workspaceSize);
    const Scratch scratch(context, bytes == 0 ? 0 : bytes + kAlignment);
    auto* workspace = reinterpret_cast<void*>(
        round_up(reinterpret_cast<std::intptr_t>(scratch.as()), kAlignment));
    lt_.check(lt_.Matmul(handle_, operation_.get(), alpha, b, b_.get(), a, a_.get(), beta, out,
                         out_.get(), out, out_.get(), &kernel_.algo, workspace, bytes,
                         cuda::stream_of(context)),
              "multiply");
  }

 private:
  static constexpr const char* kDescribing = "describe the product";

  template <class Setter, class Handle, class Attribute, class Value>
  void set(Setter setter, const Handle& handle, Attribute attribute, Value value) const {
    lt_.check(setter(handle.get(), attribute, &value, sizeof value), kDescribing);
  }

  Owned<cublasLtMatmulDesc_t> describe_operation(const LibraryShape& shape) const {
    cublasLtMatmulDesc_t made = nullptr;
    lt_.check(
        lt_.MatmulDescCreate(&made, compute_type_of(shape), type_of(compute_dtype(shape.dtype))),
        kDescribing);
    Owned<cublasLtMatmulDesc_t> operation(made, lt_.MatmulDescDestroy);
    set(lt_.MatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSA, operation_of(shape.b));
    set(lt_.MatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSB, operation_of(shape.a));
    return operation;
  }

  Owned<cublasLtMatrixLayout_t> describe_matrix(const LibraryShape& shape,
                                                const LibraryMatrix& matrix, DType dtype) const {
    cublasLtMatrixLayout_t made = nullptr;
    lt_.check(
        lt_.MatrixLayoutCreate(&made, type_of(dtype), matrix.length, matrix.lines, matrix.leading),
        kDescribing);
    Owned<cublasLtMatrixLayout_t> layout(made, lt_.MatrixLayoutDestroy);
    const auto setter = lt_.MatrixLayoutSetAttribute;
    set(setter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
        static_cast<std::int32_t>(shape.matrices));
    if (shape.listed) {
      set(setter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_MODE, CUBLASLT_BATCH_MODE_POINTER_ARRAY);
    } else {
      set(setter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
    }
    return layout;
  }

  Owned<cublasLtMatmulPreference_t> preference(const LibraryShape& shape) const {
    cublasLtMatmulPreference_t made = nullptr;
    lt_.check(lt_.MatmulPreferenceCreate(&made), kDescribing);
    Owned<cublasLtMatmulPreference_t> wishes(made, lt_.MatmulPreferenceDestroy);
    const auto setter = lt_.MatmulPreferenceSetAttribute;
    // Told of less, it chooses by cruder rules, and some of those kernels take 40 times as long.
    set(setter, wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, LibraryCall::kMostWorkspace);
    // Three real products for a complex one would lose a small imaginary part to cancellation.
    set(setter, wishes, CUBLASLT_MATMUL_PREF_IMPL_MASK, ~CUBLASLT_NUMERICAL_IMPL_FLAGS_GAUSSIAN);
    // The other ways to join split sums round each piece to out's dtype.
    if (itemsize(shape.out_dtype) == 2) {
      set(setter, wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
          CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    }
    set(setter, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, shape.b.alignment);
    set(setter, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, shape.a.alignment);
    set(setter, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, shape.out.alignment);
    set(setter, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, shape.out.alignment);
    return wishes;
  }

  const CublasLt& lt_ = CublasLt::get();
  cublasLtHandle_t handle_;
  Owned<cublasLtMatmulDesc_t> operation_;
  Owned<cublasLtMatrixLayout_t> out_;
  Owned<cublasLtMatrixLayout_t> a_;
  Owned<cublasLtMatrixLayout_t> b_;
  cublasLtMatmulHeuristicResult_t kernel_{};
  bool found_ = false;
};

/// Choosing takes cuBLASLt tens of microseconds. The result holds until this thread's next call.
const Choice& choice_for(Device device, const LibraryShape& shape) {
  thread_local std::map<std::pair<int, LibraryShape>, Choice> kept;
  if (kept.size() > kMostChoicesKept) kept.clear();
  return kept.try_emplace({device.index, shape}, device, shape).first->second;
}

/// Of out, a and b.
struct Addresses {
  void* of[3];
};

struct ListParams {
  Addresses first;
  Addresses lists;
  std::int64_t matrices;
  int out_itemsize;
  int itemsize;
  Nest nest;
};

__global__ void __launch_bounds__(cuda::kBlock)
list_matrices(const __grid_constant__ ListParams p) {
  const std::int64_t matrix = cuda::global_thread();
  const Steps steps = p.nest.to_matrix(matrix);
  const std::int64_t bytes[]{steps.out * p.out_itemsize, steps.a * p.itemsize,
                             steps.b * p.itemsize};
  // cuBLASLt's kernels may read the lists before they wait, so they are not let in early.
  cuda::only_await_predecessor();
  if (matrix >= p.matrices) return;
#pragma unroll
  for (int slot = 0; slot < 3; ++slot) {
    static_cast<void**>(p.lists.of[slot])[matrix] =
        static_cast<char*>(p.first.of[slot]) + bytes[slot];
  }
}

Addresses list_addresses(const Context& context, const LibraryCall& call, Addresses first,
                         char* memory) {
  const std::int64_t each = call.list_bytes() / 3;
  const Addresses lists{{memory, memory + each, memory + 2 * each}};
  const cuda::Launcher launch(context);
  launch(list_matrices, {ceil_div(call.shape.matrices, cuda::kBlock)},
         ListParams{first, lists, call.shape.matrices, itemsize(call.shape.out_dtype),
                    itemsize(call.shape.dtype), Nest(call.batch, {})});
  return lists;
}

}  // namespace

bool library_takes(Device device, const LibraryCall& call) {
  return choice_for(device, call.shape).found();
}

void launch_library(const Job& job) {
  const Product& product = job.product;
  const LibraryCall call(product, job.splits);
  const bool whole = job.partials == nullptr;
  Addresses addresses{{whole ? product.out.data : job.partials, product.a.data, product.b.data}};
  const Scratch lists(job.context, call.list_bytes());
  if (call.shape.listed) addresses = list_addresses(job.context, call, addresses, lists.as<char>());

  visit_computed(compute_dtype(product.dtype()), [&]<class T>(Tag<T>) {
    // cuBLASLt reads a complex number whole.
    alignas(sizeof(T)) const T alpha = number_as<T>(whole ? product.alpha : Complex<double>{1, 0});
    // Some of its kernels read out unless every bit of beta is 0, and -0 has one set.
    const bool adds = whole && product.reads_out();
    alignas(sizeof(T)) const T beta = number_as<T>(adds ? product.beta : Complex<double>{});
    choice_for(job.context.device, call.shape)
        .run(job.context, &alpha, addresses.of[kA], addresses.of[kB], &beta, addresses.of[kOut]);
  });
}

}  // namespace warpfuse::matmul_family
