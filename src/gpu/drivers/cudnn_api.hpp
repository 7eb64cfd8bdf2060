// The part of cuDNN 9 that Ringlet calls. A comment gives the name of each thing in <cudnn.h>, and
// a test holds the two together.
#pragma once

#include <array>

#include "gpu/drivers/cuda_api.hpp"

namespace ringlet::gpu::cudnn {

using cuda::Handle;
using cuda::Status;

constexpr int data_f32 = 0;           // CUDNN_DATA_FLOAT
constexpr int data_f16 = 2;           // CUDNN_DATA_HALF
constexpr int data_bf16 = 9;          // CUDNN_DATA_BFLOAT16
constexpr int channels_last = 1;      // CUDNN_TENSOR_NHWC
constexpr int cross_correlation = 1;  // CUDNN_CROSS_CORRELATION
constexpr int tensor_cores = 1;       // CUDNN_TENSOR_OP_MATH
constexpr int no_tensor_cores = 3;    // CUDNN_FMA_MATH
constexpr int relu = 1;               // CUDNN_ACTIVATION_RELU
constexpr int no_activation = 5;      // CUDNN_ACTIVATION_IDENTITY
constexpr int keeps_nan = 1;          // CUDNN_PROPAGATE_NAN
constexpr int precomputed_gemm = 1;   // CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM
constexpr int first_transform = 4;    // CUDNN_CONVOLUTION_FWD_ALGO_FFT
constexpr int algorithm_count = 8;    // CUDNN_CONVOLUTION_FWD_ALGO_COUNT

struct Candidate {  // cudnnConvolutionFwdAlgoPerf_t
  int algo;
  Status status;
  float time;
  size_t memory;
  int determinism;
  int mathType;
  std::array<int, 3> reserved;
};

struct Api {
  SharedLibrary library{"cuDNN", cuda::places_of("libcudnn.so.9", "cudnn")};

  size_t (*cudnnGetVersion)() = library["cudnnGetVersion"];
  const char* (*cudnnGetErrorString)(Status status) = library["cudnnGetErrorString"];
  Status (*cudnnCreate)(Handle* handle) = library["cudnnCreate"];
  Status (*cudnnDestroy)(Handle handle) = library["cudnnDestroy"];
  Status (*cudnnSetStream)(Handle handle, Handle stream) = library["cudnnSetStream"];

  Status (*cudnnCreateTensorDescriptor)(Handle* tensor) = library["cudnnCreateTensorDescriptor"];
  Status (*cudnnSetTensor4dDescriptor)(Handle tensor, int format, int type, int batch, int channels,
                                       int height,
                                       int width) = library["cudnnSetTensor4dDescriptor"];
  Status (*cudnnDestroyTensorDescriptor)(Handle tensor) = library["cudnnDestroyTensorDescriptor"];
  Status (*cudnnCreateFilterDescriptor)(Handle* filter) = library["cudnnCreateFilterDescriptor"];
  Status (*cudnnSetFilter4dDescriptor)(Handle filter, int type, int format, int outputs, int inputs,
                                       int height,
                                       int width) = library["cudnnSetFilter4dDescriptor"];
  Status (*cudnnDestroyFilterDescriptor)(Handle filter) = library["cudnnDestroyFilterDescriptor"];
  Status (*cudnnCreateConvolutionDescriptor)(Handle* window) =
      library["cudnnCreateConvolutionDescriptor"];
  Status (*cudnnSetConvolution2dDescriptor)(
      Handle window, int pad_height, int pad_width, int stride_height, int stride_width,
      int dilation_height, int dilation_width, int mode,
      int compute_type) = library["cudnnSetConvolution2dDescriptor"];
  Status (*cudnnSetConvolutionGroupCount)(Handle window,
                                          int groups) = library["cudnnSetConvolutionGroupCount"];
  Status (*cudnnSetConvolutionMathType)(Handle window,
                                        int math) = library["cudnnSetConvolutionMathType"];
  Status (*cudnnDestroyConvolutionDescriptor)(Handle window) =
      library["cudnnDestroyConvolutionDescriptor"];
  Status (*cudnnCreateActivationDescriptor)(Handle* activation) =
      library["cudnnCreateActivationDescriptor"];
  Status (*cudnnSetActivationDescriptor)(Handle activation, int mode, int nan_option,
                                         double coefficient) =
      library["cudnnSetActivationDescriptor"];
  Status (*cudnnDestroyActivationDescriptor)(Handle activation) =
      library["cudnnDestroyActivationDescriptor"];

  Status (*cudnnGetConvolutionForwardAlgorithm_v7)(
      Handle handle, Handle x, Handle filter, Handle window, Handle y, int room, int* count,
      Candidate* candidates) = library["cudnnGetConvolutionForwardAlgorithm_v7"];
  Status (*cudnnGetConvolutionForwardWorkspaceSize)(
      Handle handle, Handle x, Handle filter, Handle window, Handle y, int algorithm,
      size_t* bytes) = library["cudnnGetConvolutionForwardWorkspaceSize"];
  Status (*cudnnConvolutionForward)(Handle handle, const void* alpha, Handle x_tensor,
                                    const void* x, Handle filter, const void* weights,
                                    Handle window, int algorithm, void* workspace,
                                    size_t workspace_bytes, const void* beta, Handle y_tensor,
                                    void* y) = library["cudnnConvolutionForward"];
  Status (*cudnnConvolutionBiasActivationForward)(
      Handle handle, const void* alpha, Handle x_tensor, const void* x, Handle filter,
      const void* weights, Handle window, int algorithm, void* workspace, size_t workspace_bytes,
      const void* z_scale, Handle z_tensor, const void* z, Handle bias_tensor, const void* bias,
      Handle activation, Handle y_tensor,
      void* y) = library["cudnnConvolutionBiasActivationForward"];
};

}  // namespace ringlet::gpu::cudnn
