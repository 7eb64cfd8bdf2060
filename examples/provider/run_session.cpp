// Runs a model through ONNX Runtime, on Ringlet: run_session LIBRINGLET MODEL NUMBER...
//
// The model takes one float32 row, of shape [1, N], and its first output is float32.
// `python -c "import ringlet.provider as p; print(p.get_library_path())"` prints LIBRINGLET.
#include <onnxruntime_cxx_api.h>

#include <array>
#include <iostream>
#include <string>
#include <unordered_map>
#include <vector>

namespace {

// This is all that an application adds to use Ringlet.
void add_ringlet(Ort::Env& env, Ort::SessionOptions& options, const char* library) {
  const std::string name = "RingletExecutionProvider";
  env.RegisterExecutionProviderLibrary(name.c_str(), library);
  const std::unordered_map<std::string, std::string> settings{{"target", "cpu"}};
  for (const Ort::ConstEpDevice& device : env.GetEpDevices()) {
    if (device.EpName() == name) options.AppendExecutionProvider_V2(env, {device}, settings);
  }
}

}  // namespace

int main(int count, char** words) try {
  if (count < 4) {
    std::cerr << "usage: run_session LIBRINGLET MODEL NUMBER...\n";
    return 2;
  }
  Ort::Env env;
  Ort::SessionOptions options;
  add_ringlet(env, options, words[1]);
  // Makes it an error for any node to run elsewhere. Most applications leave this out.
  options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
  Ort::Session session(env, words[2], options);

  std::vector<float> row;
  for (int word = 3; word < count; ++word) row.push_back(std::stof(words[word]));
  const std::array<int64_t, 2> shape{1, count - 3};
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  const Ort::Value input =
      Ort::Value::CreateTensor(memory, row.data(), row.size(), shape.data(), shape.size());

  const std::string input_name = session.GetInputNames().at(0);
  const std::string output_name = session.GetOutputNames().at(0);
  const std::array names{input_name.c_str(), output_name.c_str()};
  const std::vector<Ort::Value> outputs =
      session.Run(Ort::RunOptions(), &names[0], &input, 1, &names[1], 1);

  std::cout << output_name << ":";
  const size_t size = outputs[0].GetTensorTypeAndShapeInfo().GetElementCount();
  for (size_t i = 0; i < size; ++i) std::cout << " " << outputs[0].GetTensorData<float>()[i];
  std::cout << "\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}
