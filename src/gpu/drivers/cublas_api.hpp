// The part of cuBLASLt that Ringlet calls. A comment gives the name of each thing in <cublasLt.h>,
// and a test holds the two together.
#pragma once

#include <array>

#include "gpu/drivers/cuda_api.hpp"

namespace ringlet::gpu::cublas {

using cuda::Handle;
using cuda::Status;

constexpr int real_f32 = 0;                 // CUDA_R_32F
constexpr int real_f16 = 2;                 // CUDA_R_16F
constexpr int real_bf16 = 14;               // CUDA_R_16BF
constexpr int compute_f32 = 68;             // CUBLAS_COMPUTE_32F
constexpr int compute_tf32 = 77;            // CUBLAS_COMPUTE_32F_FAST_TF32
constexpr int32_t as_is = 0;                // CUBLAS_OP_N
constexpr int32_t transposed = 1;           // CUBLAS_OP_T
constexpr int first_operation = 3;          // CUBLASLT_MATMUL_DESC_TRANSA
constexpr int second_operation = 4;         // CUBLASLT_MATMUL_DESC_TRANSB
constexpr int epilogue_kind = 7;            // CUBLASLT_MATMUL_DESC_EPILOGUE
constexpr int bias_address = 8;             // CUBLASLT_MATMUL_DESC_BIAS_POINTER
constexpr uint32_t then_bias = 4;           // CUBLASLT_EPILOGUE_BIAS
constexpr uint32_t then_bias_and_relu = 6;  // CUBLASLT_EPILOGUE_RELU_BIAS
constexpr int batch_count = 5;              // CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT
constexpr int batch_offset = 6;             // CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET
constexpr int workspace_limit = 1;          // CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES
constexpr int reduction_schemes = 3;        // CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK
constexpr int alignment_a = 5;              // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES
constexpr int alignment_b = 6;              // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES
constexpr int alignment_c = 7;              // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES
constexpr int alignment_d = 8;              // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES
constexpr uint32_t reduce_in_f32 = 2;       // CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE

struct Algorithm {  // cublasLtMatmulAlgo_t
  std::array<uint64_t, 8> data;
};

struct Heuristic {  // cublasLtMatmulHeuristicResult_t
  Algorithm algo;
  size_t workspaceSize;
  Status state;
  float wavesCount;
  std::array<int, 4> reserved;
};

struct Api {
  SharedLibrary library{"cuBLASLt", cuda::toolkit_files("libcublasLt", "cublas")};

  size_t (*cublasLtGetVersion)() = library["cublasLtGetVersion"];
  const char* (*cublasLtGetStatusString)(Status status) = library["cublasLtGetStatusString"];
  Status (*cublasLtCreate)(Handle* handle) = library["cublasLtCreate"];
  Status (*cublasLtDestroy)(Handle handle) = library["cublasLtDestroy"];

  Status (*cublasLtMatmulDescCreate)(Handle* product, int compute,
                                     int scale_type) = library["cublasLtMatmulDescCreate"];
  Status (*cublasLtMatmulDescSetAttribute)(Handle product, int what, const void* value,
                                           size_t size) = library["cublasLtMatmulDescSetAttribute"];
  Status (*cublasLtMatmulDescDestroy)(Handle product) = library["cublasLtMatmulDescDestroy"];
  Status (*cublasLtMatrixLayoutCreate)(Handle* layout, int type, uint64_t rows, uint64_t columns,
                                       int64_t leading) = library["cublasLtMatrixLayoutCreate"];
  Status (*cublasLtMatrixLayoutSetAttribute)(Handle layout, int what, const void* value,
                                             size_t size) =
      library["cublasLtMatrixLayoutSetAttribute"];
  Status (*cublasLtMatrixLayoutDestroy)(Handle layout) = library["cublasLtMatrixLayoutDestroy"];
  Status (*cublasLtMatmulPreferenceCreate)(Handle* preference) =
      library["cublasLtMatmulPreferenceCreate"];
  Status (*cublasLtMatmulPreferenceSetAttribute)(Handle preference, int what, const void* value,
                                                 size_t size) =
      library["cublasLtMatmulPreferenceSetAttribute"];
  Status (*cublasLtMatmulPreferenceDestroy)(Handle preference) =
      library["cublasLtMatmulPreferenceDestroy"];

  Status (*cublasLtMatmulAlgoGetHeuristic)(Handle handle, Handle product, Handle a, Handle b,
                                           Handle c, Handle d, Handle preference, int room,
                                           Heuristic* results,
                                           int* count) = library["cublasLtMatmulAlgoGetHeuristic"];
  Status (*cublasLtMatmul)(Handle handle, Handle product, const void* alpha, const void* a,
                           Handle a_layout, const void* b, Handle b_layout, const void* beta,
                           const void* c, Handle c_layout, void* d, Handle d_layout,
                           const Algorithm* algorithm, void* workspace, size_t workspace_bytes,
                           Handle stream) = library["cublasLtMatmul"];
};

}  // namespace ringlet::gpu::cublas
