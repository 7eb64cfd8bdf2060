// `ringlet devices`: lists the targets that can be used here, and says why the others cannot.
// With --check it then hands over to python/ringlet/_check/, which runs every kind of kernel.
#include "gpu/devices.hpp"

#include <set>

#include "cli/in_python.hpp"
#include "cli/report.hpp"
#include "cpu/isa.hpp"

namespace ringlet::cli {
namespace {

struct Sighting {
  std::string target;
  std::string name;
  int64_t memory_bytes = 0;
  std::vector<std::string> software;
  std::optional<std::string> error;
};

Sighting sight_device(gpu::DeviceName name) {
  Sighting sighting{std::string(name_of(name.dialect))};
  if (name.ordinal > 0) sighting.target += fmt::format(":{}", name.ordinal);
  try {
    gpu::Device& device = gpu::open_device(name);
    sighting.name = device.name;
    sighting.memory_bytes = device.memory_bytes;
    sighting.software = device.libraries();
    sighting.software.insert(sighting.software.begin(),
                             device.compiler.substr(0, device.compiler.find(';')));
  } catch (const Error& error) {
    sighting.error = error.what();
  }
  return sighting;
}

// A driver that cannot be used is listed once, with the reason.
int devices_to_list(gpu::Dialect dialect) {
  try {
    return gpu::count_devices(dialect);
  } catch (const Error&) {
    return 1;
  }
}

std::string describe_sighting(const Sighting& sighting) {
  if (sighting.error) return sighting.error->substr(sighting.error->find(": ") + 2);
  std::vector<std::string> parts{sighting.name};
  if (sighting.memory_bytes > 0) {
    parts.push_back(fmt::format("{:.1f} GB", static_cast<double>(sighting.memory_bytes) / 1e9));
  }
  parts.insert(parts.end(), sighting.software.begin(), sighting.software.end());
  return join(parts, "; ");
}

// The one that was asked for, or else one GPU of each kind.
std::vector<std::string> targets_to_check(const Arguments& arguments,
                                          std::span<const Sighting> sightings) {
  if (arguments.options_as_typed.contains("target")) {
    const std::optional<gpu::DeviceName> name = gpu::parse_device_name(arguments.options.target);
    if (!name) throw UsageError("--check takes only a cuda, hip or opencl target");
    gpu::open_device(*name);
    return {arguments.options.target};
  }
  std::vector<std::string> targets;
  std::set<std::pair<gpu::Dialect, std::string>> kinds;
  for (const Sighting& each : sightings) {
    const std::optional<gpu::DeviceName> name = gpu::parse_device_name(each.target);
    if (name && !each.error && kinds.emplace(name->dialect, each.name).second) {
      targets.push_back(each.target);
    }
  }
  if (targets.empty()) fail(ErrorKind::unsupported, "there is no GPU to check");
  return targets;
}

}  // namespace

Status devices(const Arguments& arguments) {
  std::vector<Sighting> sightings{
      {"cpu", fmt::format("{}, {}", counted(available_cores(), "core"), cpu::current_isa())},
      {"reference", "the plain evaluator"}};
  for (const gpu::Dialect dialect : {gpu::Dialect::cuda, gpu::Dialect::hip, gpu::Dialect::opencl}) {
    for (int ordinal = 0, count = devices_to_list(dialect); ordinal < count; ++ordinal) {
      sightings.push_back(sight_device({dialect, ordinal}));
    }
  }

  Json entries = Json::array();
  std::vector<std::vector<std::string>> rows;
  for (const Sighting& each : sightings) {
    entries.push(Json::object({{"target", each.target},
                               {"usable", !each.error},
                               {"name", each.name},
                               {"memory_bytes", each.memory_bytes},
                               {"software", each.software},
                               {"error", each.error ? Json(*each.error) : Json()}}));
    rows.push_back({each.target, each.error ? "no" : "yes", describe_sighting(each)});
  }
  const Json listed = Json::object({{"devices", entries}});
  if (!arguments.json) print_table(rows);
  if (arguments.check)
    return check_gpus(arguments, listed.dump(), targets_to_check(arguments, sightings));
  if (arguments.json) print_json(listed);
  return Status::success;
}

}  // namespace ringlet::cli
