#include "provider/exec/migraphx.hpp"

#include <array>
#include <cstdlib>

#include "tools/describe.hpp"
#include "tools/json.hpp"

namespace ringlet::provider {
namespace {

struct Counterpart {
  const char* theirs;
  const char* variable;
  const char* ours;
  const char* value;  // What a switch sets ours to. Any other passes its own value on.
  const char* caveat;
};

// The first that is on gives the precision.
constexpr auto counterparts = std::to_array<Counterpart>({
    {"migraphx_fp16_enable", "ORT_MIGRAPHX_FP16_ENABLE", "precision", "f16"},
    {"migraphx_bf16_enable", "ORT_MIGRAPHX_BF16_ENABLE", "precision", "bf16"},
    {"migraphx_int8_enable", "ORT_MIGRAPHX_INT8_ENABLE", "precision", "f16",
     "hip has no int8, and reads no calibration table"},
    {"migraphx_fp8_enable", "ORT_MIGRAPHX_FP8_ENABLE", "precision", "f16", "hip has no fp8"},
    {"migraphx_exhaustive_tune", "ORT_MIGRAPHX_EXHAUSTIVE_TUNE", "tune", "1"},
    {"migraphx_model_cache_dir", "ORT_MIGRAPHX_MODEL_CACHE_PATH", "cache"},
});

// Empty if it is off.
std::string setting_of(const Counterpart& row, const Entries& theirs) {
  const char* variable = std::getenv(row.variable);
  std::string text =
      variable != nullptr && *variable != '\0' ? variable : entry(theirs, row.theirs);
  if (row.value == nullptr) return text;
  return text.empty() || text == "0" || text == "false" || text == "False" ? "" : row.value;
}

}  // namespace

CarriedOver carry_over(const Entries& theirs, Entries ours) {
  const std::string device = entry(theirs, "device_id");
  if (entry(ours, "target") == "hip" && !device.empty()) ours["target"] += ":" + device;
  std::string caveats;
  for (const Counterpart& row : counterparts) {
    const std::string setting = setting_of(row, theirs);
    if (setting.empty()) continue;
    ours.try_emplace(row.ours, setting);
    if (row.caveat != nullptr) caveats += fmt::format("\n{}: {}", row.theirs, row.caveat);
  }
  std::vector<std::string> listed;
  for (const auto& [name, value] : ours) listed.push_back(name + "=" + tools::printable(value));
  return {ours, fmt::format("Ringlet stands in for {}, with {}{}", migraphx_name,
                            tools::join(listed), caveats)};
}

}  // namespace ringlet::provider

// For python/ringlet/_exec/. It takes {"theirs": ..., "ours": ...}, whose options are strings, and
// gives CarriedOver as JSON, which lasts until this thread's next call.
extern "C" [[gnu::visibility("default")]] const char* RingletFromMigraphx(const char* request) {
  using ringlet::tools::Json;
  thread_local std::string answer;
  const Json given = Json::parse(request);
  const auto carried = ringlet::provider::carry_over(given.texts("theirs"), given.texts("ours"));
  answer = Json::object({{"options", carried.options}, {"remarks", carried.remarks}}).dump();
  return answer.c_str();
}
