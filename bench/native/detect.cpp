// An ordinary program on ONNX Runtime, which runs ssd-mobilenet on a made-up picture: detect MODEL
//
// It prints JSON: the detections, and the seconds of loading and of 50 runs.
#include <onnxruntime_cxx_api.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <vector>

int main(int /*count*/, char** words) {
  using Clock = std::chrono::steady_clock;
  const auto since = [](Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  const Ort::Env env;
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(2);
  Clock::time_point start = Clock::now();
  Ort::Session session(env, words[1], options);
  const double loading = since(start);

  const std::array<int64_t, 4> shape{1, 300, 300, 3};
  std::vector<uint8_t> pixels(size_t{300} * 300 * 3);
  for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = (i / 900 / 40 + i % 900 / 90 + i % 3) * 37;
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  const Ort::Value image =
      Ort::Value::CreateTensor(memory, pixels.data(), pixels.size(), shape.data(), shape.size());
  const char* input = "inputs";
  const std::array names{"num_detections", "detection_classes", "detection_scores"};
  std::vector<Ort::Value> outputs;
  start = Clock::now();
  for (int run = 0; run < 50; ++run) {
    outputs = session.Run(Ort::RunOptions(), &input, &image, 1, names.data(), names.size());
  }
  std::printf(R"({"load": %g, "work": %g, "result": [)", loading, since(start));
  const auto at = [&](int output, int i) { return outputs[output].GetTensorData<float>()[i]; };
  for (int i = 0; i < static_cast<int>(at(0, 0)); ++i) {
    std::printf("%s[%g, %.3f]", i > 0 ? ", " : "", at(1, i), at(2, i));
  }
  std::puts("]}");
}
