#include "provider/replacements.hpp"

namespace ringlet::provider {
namespace {

OrtValue* wrap_element(float& element) {
  OrtMemoryInfo* memory = nullptr;
  check(ort().CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory));
  const Owned<OrtMemoryInfo> owned(memory, ort().ReleaseMemoryInfo);
  OrtValue* value = nullptr;
  check(ort().CreateTensorWithDataAsOrtValue(memory, &element, sizeof element, nullptr, 0,
                                             ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &value));
  return value;
}

}  // namespace

Replacements::Replacements(const OrtSessionOptions& session)
    : stand_in_(wrap_element(element_), ort().ReleaseValue),
      copy_(ask(ort().CloneSessionOptions, &session), ort().ReleaseSessionOptions) {}

// The host cannot list them, but it refuses to add a name twice, to a copy of the options too.
bool Replacements::contains(std::string_view name) {
  const auto [answer, is_new] = answers_.try_emplace(std::string(name));
  if (is_new) {
    const Owned<OrtStatus> refusal(
        ort().AddInitializer(copy_.get(), answer->first.c_str(), stand_in_.get()),
        ort().ReleaseStatus);
    answer->second = refusal != nullptr;
  }
  return answer->second;
}

}  // namespace ringlet::provider
