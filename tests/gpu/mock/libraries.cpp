// cuBLASLt's product and cuDNN's convolution, as their manuals define them, on the pretend GPU.
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <map>
#include <optional>

#include "gpu/drivers/cublas_api.hpp"
#include "gpu/drivers/cudnn_api.hpp"
#include "machine.hpp"

namespace cublas = ringlet::gpu::cublas;
namespace cudnn = ringlet::gpu::cudnn;

namespace {

constexpr int bad_argument = 7;
constexpr int not_supported = 15;
constexpr size_t workspace_bytes = 1000;

// Every kind of descriptor.
struct Descriptor {
  int type = 0;
  std::array<int64_t, 6> numbers{};
  std::map<int, int64_t> attributes;

  int64_t get(int what, int64_t otherwise) const {
    return attributes.contains(what) ? attributes.at(what) : otherwise;
  }
};

// Both libraries number f32 and f16 alike. Any other type is bf16.
class Elements {
 public:
  Elements(int type, uint64_t address, int64_t count)
      : type_(type),
        data_(address % 16 == 0 ? mock::resolve(address, count * (type == 0 ? 4 : 2)) : nullptr) {}

  explicit operator bool() const { return data_ != nullptr; }

  float operator[](int64_t index) const {
    if (type_ == 0) return at<float>(index);
    if (type_ == 2) return static_cast<float>(at<_Float16>(index));
    return std::bit_cast<float>(static_cast<uint32_t>(at<uint16_t>(index)) << 16);
  }

  void set(int64_t index, float value) const {
    const auto bits = std::bit_cast<uint32_t>(value);
    if (type_ == 0) {
      at<float>(index) = value;
    } else if (type_ == 2) {
      at<_Float16>(index) = static_cast<_Float16>(value);
    } else {
      at<uint16_t>(index) = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    }
  }

 private:
  template <class T>
  T& at(int64_t index) const {
    return reinterpret_cast<T*>(data_)[index];
  }

  int type_;
  char* data_;
};

// What either library does to a sum before it writes it.
struct Epilogue {
  std::optional<Elements> bias, residual;
  bool has_relu = false;

  bool is_valid() const { return (!bias || *bias) && (!residual || *residual); }
  float operator()(float sum, int64_t index, int64_t channel) const {
    static const bool loses_nan = std::getenv("MOCK_GPU_LOSES_NAN") != nullptr;
    sum += (residual ? (*residual)[index] : 0) + (bias ? (*bias)[channel] : 0);
    return has_relu && (sum < 0 || (loses_nan && std::isnan(sum))) ? 0 : sum;
  }
};

// A batch of column-major matrices, each perhaps read as its transpose.
struct Matrices {
  Matrices(const Descriptor& layout, uint64_t address, bool is_transposed)
      : rows(layout.numbers[is_transposed ? 1 : 0]),
        columns(layout.numbers[is_transposed ? 0 : 1]),
        down(is_transposed ? layout.numbers[2] : 1),
        across(is_transposed ? 1 : layout.numbers[2]),
        count(layout.get(cublas::batch_count, 1)),
        apart(layout.get(cublas::batch_offset, 0)),
        elements(layout.type, address, index(count - 1, rows - 1, columns - 1) + 1) {}

  int64_t index(int64_t batch, int64_t row, int64_t column) const {
    return batch * apart + row * down + column * across;
  }

  int64_t rows, columns, down, across, count, apart;
  Elements elements;
};

void multiply(const Matrices& a, const Matrices& b, const Matrices& d, const Epilogue& epilogue) {
  for (int64_t i = 0; i < d.count * d.rows * d.columns; ++i) {
    const int64_t row = i % d.rows;
    const int64_t column = i / d.rows % d.columns;
    const int64_t batch = i / d.rows / d.columns;
    float sum = 0;
    for (int64_t k = 0; k < a.columns; ++k) {
      sum += a.elements[a.index(batch, row, k)] * b.elements[b.index(batch, k, column)];
    }
    d.elements.set(d.index(batch, row, column), epilogue(sum, d.index(batch, row, column), row));
  }
}

// Tensors and filters are described as N, C, H and W, and lie as N, H, W and C.
struct Image {
  Image(const Descriptor& tensor, uint64_t address)
      : count(tensor.numbers[0]),
        channels(tensor.numbers[1]),
        height(tensor.numbers[2]),
        width(tensor.numbers[3]),
        elements(tensor.type, address, count * channels * height * width) {}

  float at(int64_t item, int64_t row, int64_t column, int64_t channel) const {
    const bool is_inside = row >= 0 && row < height && column >= 0 && column < width;
    return is_inside ? elements[((item * height + row) * width + column) * channels + channel] : 0;
  }

  int64_t count, channels, height, width;
  Elements elements;
};

void convolve(const Image& x, const Image& w, const Descriptor& window, const Image& y,
              const Epilogue& epilogue) {
  const auto [pad_down, pad_across, step_down, step_across, gap_down, gap_across] = window.numbers;
  for (int64_t i = 0; i < y.count * y.height * y.width * y.channels; ++i) {
    const int64_t filter = i % y.channels;
    const int64_t pixel = i / y.channels;
    const int64_t first = filter / (y.channels / window.get(0, 1)) * w.channels;
    const int64_t top = pixel / y.width % y.height * step_down - pad_down;
    const int64_t left = pixel % y.width * step_across - pad_across;
    float sum = 0;
    for (int64_t k = 0; k < w.height * w.width * w.channels; ++k) {
      const int64_t row = k / w.channels / w.width;
      const int64_t column = k / w.channels % w.width;
      sum += w.at(filter, row, column, k % w.channels) *
             x.at(pixel / y.width / y.height, top + row * gap_down, left + column * gap_across,
                  first + k % w.channels);
    }
    y.elements.set(i, epilogue(sum, i, filter));
  }
}

// The workspace is overwritten, so it had better be nothing else.
int enqueue(void* stream, uint64_t workspace, size_t bytes, const mock::Work& work) {
  char* memory = mock::resolve(workspace, bytes);
  if (stream == nullptr || memory == nullptr || bytes < workspace_bytes || workspace % 256 != 0)
    return bad_argument;
  const bool is_captured = static_cast<mock::Stream*>(stream)->capture != nullptr;
  if (is_captured && std::getenv("MOCK_GPU_CANNOT_CAPTURE") != nullptr) return not_supported;
  static_cast<mock::Stream*>(stream)->add([=] { work(), std::memset(memory, 0xFF, bytes); });
  return 0;
}

int make(Descriptor** made, Descriptor value = {}) {
  *made = new Descriptor(std::move(value));
  return 0;
}

int make_handle(Descriptor** made) {
  const mock::Call call("library_handle");
  return std::getenv("MOCK_GPU_NO_HANDLES") != nullptr ? not_supported : make(made);
}

int assign(Descriptor* descriptor, bool is_valid, int type, std::array<int64_t, 6> numbers) {
  descriptor->type = type;
  descriptor->numbers = numbers;
  return is_valid ? 0 : bad_argument;
}

int set_attribute(Descriptor* descriptor, int what, const void* value, size_t size,
                  size_t documented) {
  if (size != documented) return bad_argument;
  std::memcpy(&descriptor->attributes[what], value, size);
  return 0;
}

}  // namespace

#define DESCRIPTOR(create, destroy)                               \
  extern "C" int create(Descriptor** made) { return make(made); } \
  extern "C" int destroy(Descriptor* descriptor) { return delete descriptor, 0; }
DESCRIPTOR(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy)
DESCRIPTOR(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor)
DESCRIPTOR(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor)
DESCRIPTOR(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor)
DESCRIPTOR(cudnnCreateActivationDescriptor, cudnnDestroyActivationDescriptor)

extern "C" {

int cublasLtCreate(Descriptor** made) { return make_handle(made); }
int cudnnCreate(Descriptor** made) { return make_handle(made); }
int cublasLtDestroy(Descriptor* handle) { return delete handle, 0; }
int cudnnDestroy(Descriptor* handle) { return delete handle, 0; }
int cublasLtMatmulDescDestroy(Descriptor* product) { return delete product, 0; }
int cublasLtMatrixLayoutDestroy(Descriptor* layout) { return delete layout, 0; }
size_t cublasLtGetVersion() { return 100; }
size_t cudnnGetVersion() { return 100; }
const char* cublasLtGetStatusString(int /*status*/) { return "an error of the mock"; }
const char* cudnnGetErrorString(int /*status*/) { return "an error of the mock"; }

int cublasLtMatmulDescCreate(Descriptor** made, int compute, int scale_type) {
  return scale_type == cublas::real_f32 ? make(made, {compute}) : bad_argument;
}
int cublasLtMatrixLayoutCreate(Descriptor** made, int type, int64_t rows, int64_t columns,
                               int64_t leading) {
  return leading >= rows ? make(made, {type, {rows, columns, leading}}) : bad_argument;
}
int cublasLtMatmulDescSetAttribute(Descriptor* product, int what, const void* value, size_t size) {
  return set_attribute(product, what, value, size, what == cublas::bias_address ? 8 : 4);
}
int cublasLtMatrixLayoutSetAttribute(Descriptor* layout, int what, const void* value, size_t size) {
  return set_attribute(layout, what, value, size, what == cublas::batch_offset ? 8 : 4);
}
int cublasLtMatmulPreferenceSetAttribute(Descriptor* preference, int what, const void* value,
                                         size_t size) {
  return set_attribute(preference, what, value, size, what == cublas::workspace_limit ? 8 : 4);
}

// It has no algorithm for 77 columns, which stands for whatever a real one declines.
int cublasLtMatmulAlgoGetHeuristic(void* /*handle*/, void* /*product*/, void* /*a*/, void* /*b*/,
                                   void* /*c*/, Descriptor* d, void* /*preference*/, int /*room*/,
                                   cublas::Heuristic* results, int* count) {
  *results = {.workspaceSize = workspace_bytes};
  *count = 1;
  return d->numbers[0] == 77 ? not_supported : 0;
}

int cublasLtMatmul(void* /*handle*/, Descriptor* product, const float* alpha, uint64_t a,
                   Descriptor* a_layout, uint64_t b, Descriptor* b_layout, const float* beta,
                   uint64_t c, Descriptor* c_layout, uint64_t d, Descriptor* d_layout,
                   void* /*algorithm*/, uint64_t workspace, size_t bytes, void* stream) {
  const char* kind = product->type == cublas::compute_tf32 ? "tf32_product" : "f32_product";
  const mock::Call call(a_layout->type == cublas::real_f32 ? kind : "narrow_product");
  const Matrices first(*a_layout, a, product->get(cublas::first_operation, 0) != 0);
  const Matrices second(*b_layout, b, product->get(cublas::second_operation, 0) != 0);
  const Matrices result(*d_layout, d, false);
  const int64_t flags = product->get(cublas::epilogue_kind, 1);
  Epilogue epilogue{.has_relu = (flags & 2) != 0};
  if ((flags & 4) != 0)
    epilogue.bias.emplace(d_layout->type, product->get(cublas::bias_address, 0), result.rows);
  if (*beta == 1) epilogue.residual = Matrices(*c_layout, c, false).elements;
  const bool has_good_types =
      b_layout->type == a_layout->type &&
      (d_layout->type == a_layout->type || d_layout->type == cublas::real_f32);
  if (!has_good_types || *alpha != 1 || (*beta != 0 && *beta != 1) || !epilogue.is_valid() ||
      first.columns != second.rows || first.rows != result.rows ||
      second.columns != result.columns || first.count != result.count ||
      second.count != result.count || !first.elements || !second.elements || !result.elements) {
    return bad_argument;
  }
  return enqueue(stream, workspace, bytes, [=] { multiply(first, second, result, epilogue); });
}

int cudnnSetStream(Descriptor* handle, int64_t stream) { return assign(handle, true, 0, {stream}); }
int cudnnSetTensor4dDescriptor(Descriptor* tensor, int format, int type, int n, int c, int h,
                               int w) {
  return assign(tensor, format == cudnn::channels_last, type, {n, c, h, w});
}
int cudnnSetFilter4dDescriptor(Descriptor* filter, int type, int format, int k, int c, int h,
                               int w) {
  return assign(filter, format == cudnn::channels_last, type, {k, c, h, w});
}
int cudnnSetConvolution2dDescriptor(Descriptor* window, int pad_h, int pad_w, int u, int v,
                                    int dilation_h, int dilation_w, int mode, int compute) {
  return assign(window, mode == cudnn::cross_correlation && compute == cudnn::data_f32, compute,
                {pad_h, pad_w, u, v, dilation_h, dilation_w});
}
int cudnnSetConvolutionGroupCount(Descriptor* window, int groups) {
  return set_attribute(window, 0, &groups, 4, 4);
}
int cudnnSetConvolutionMathType(Descriptor* window, int math) {
  return set_attribute(window, 1, &math, 4, 4);
}

int cudnnSetActivationDescriptor(Descriptor* activation, int mode, int /*nan_option*/,
                                 double /*coefficient*/) {
  return assign(activation, mode == cudnn::relu || mode == cudnn::no_activation, mode, {});
}

// The first is Winograd's, the next is not supported, and the third needs too much memory.
int cudnnGetConvolutionForwardAlgorithm_v7(void* /*handle*/, void* /*x*/, void* /*w*/,
                                           void* /*window*/, void* /*y*/, int /*room*/, int* count,
                                           cudnn::Candidate* candidates) {
  *count = 0;
  for (const int algorithm : {7, 0, 3, 2, 1}) {
    candidates[(*count)++] = {algorithm, algorithm == 0 ? not_supported : 0};
  }
  return 0;
}
int cudnnGetConvolutionForwardWorkspaceSize(void* /*handle*/, void* /*x*/, void* /*w*/,
                                            void* /*window*/, void* /*y*/, int algorithm,
                                            size_t* bytes) {
  *bytes = algorithm == 3 ? size_t{1} << 40 : workspace_bytes;
  return 0;
}

static int convolution(Descriptor* handle, const float* alpha, Descriptor* x_tensor, uint64_t x,
                       Descriptor* filter, uint64_t w, Descriptor* window, uint64_t workspace,
                       size_t bytes, Descriptor* y_tensor, uint64_t y, const Epilogue& epilogue) {
  const char* kind =
      window->get(1, 0) == cudnn::no_tensor_cores ? "f32_convolution" : "tf32_convolution";
  const mock::Call call(filter->type == cudnn::data_f32 ? kind : "narrow_convolution");
  const Image input(*x_tensor, x);
  const Image weights(*filter, w);
  const Image output(*y_tensor, y);
  const auto length = [&](size_t axis, int64_t extent, int64_t taps) {
    const auto& numbers = window->numbers;
    return 1 +
           (extent + 2 * numbers[axis] - (taps - 1) * numbers[4 + axis] - 1) / numbers[2 + axis];
  };
  if (*alpha != 1 || !epilogue.is_valid() || x_tensor->type != filter->type ||
      y_tensor->type != filter->type || input.channels != weights.channels * window->get(0, 1) ||
      output.channels != weights.count ||
      output.height != length(0, input.height, weights.height) ||
      output.width != length(1, input.width, weights.width) || !input.elements ||
      !weights.elements || !output.elements) {
    return bad_argument;
  }
  return enqueue(std::bit_cast<void*>(handle->numbers[0]), workspace, bytes,
                 [=, settings = *window] { convolve(input, weights, settings, output, epilogue); });
}

int cudnnConvolutionForward(Descriptor* handle, const float* alpha, Descriptor* x_tensor,
                            uint64_t x, Descriptor* filter, uint64_t w, Descriptor* window,
                            int algorithm, uint64_t workspace, size_t bytes, const float* beta,
                            Descriptor* y_tensor, uint64_t y) {
  if (*beta != 0 || algorithm != 2) return bad_argument;
  return convolution(handle, alpha, x_tensor, x, filter, w, window, workspace, bytes, y_tensor, y,
                     {});
}

// It has no epilogue for groups, which stands for whatever a real one refuses only when it is
// called.
int cudnnConvolutionBiasActivationForward(Descriptor* handle, const float* alpha,
                                          Descriptor* x_tensor, uint64_t x, Descriptor* filter,
                                          uint64_t w, Descriptor* window, int algorithm,
                                          uint64_t workspace, size_t bytes, const float* z_scale,
                                          Descriptor* z_tensor, uint64_t z, Descriptor* bias_tensor,
                                          uint64_t bias, Descriptor* activation,
                                          Descriptor* y_tensor, uint64_t y) {
  if (window->get(0, 1) > 1) return not_supported;
  Epilogue epilogue{.bias = Image(*bias_tensor, bias).elements,
                    .has_relu = activation->type == cudnn::relu};
  if (*z_scale == 1) epilogue.residual = Image(*z_tensor, z).elements;
  const std::array<int64_t, 6> row{1, y_tensor->numbers[1], 1, 1};
  if (algorithm != (epilogue.has_relu ? 2 : cudnn::precomputed_gemm) ||
      bias_tensor->numbers != row || bias_tensor->type != y_tensor->type ||
      z_tensor->numbers != y_tensor->numbers || z == 0) {
    return bad_argument;
  }
  return convolution(handle, alpha, x_tensor, x, filter, w, window, workspace, bytes, y_tensor, y,
                     epilogue);
}

}  // extern "C"
