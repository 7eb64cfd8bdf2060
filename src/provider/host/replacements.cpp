#include "provider/host/replacements.hpp"

namespace ringlet::provider {
namespace {

Owned<OrtValue> wrap_element(float& element) {
  const auto memory = create(ort().ReleaseMemoryInfo, ort().CreateCpuMemoryInfo, OrtDeviceAllocator,
                             OrtMemTypeDefault);
  return create(ort().ReleaseValue, ort().CreateTensorWithDataAsOrtValue, memory.get(), &element,
                sizeof element, nullptr, 0, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
}

}  // namespace

Replacements::Replacements(const OrtSessionOptions& session)
    : stand_in_(wrap_element(element_)),
      copy_(create(ort().ReleaseSessionOptions, ort().CloneSessionOptions, &session)) {}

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
