#include "tools/console.hpp"

#include <new>
#include <system_error>

#include "tools/settings.hpp"

namespace ringlet::tools {
namespace {

Status status_of(const std::exception& error) {
  if (dynamic_cast<const UsageError*>(&error) != nullptr) return Status::bad_usage;
  if (const auto* ours = dynamic_cast<const Error*>(&error)) {
    return ours->kind() == ErrorKind::internal ? Status::fault : Status::refused;
  }
  const bool is_from_system = dynamic_cast<const std::system_error*>(&error) != nullptr ||
                              dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  return is_from_system ? Status::refused : Status::fault;
}

}  // namespace

Status Console::note_error(const std::exception& error) {
  const Status status = status_of(error);
  note(fmt::format("{}: {}", status == Status::fault ? "internal error" : "error", error.what()));
  return status;
}

Progress::Progress(Console& console, std::string activity)
    : console_(console), depth_(console.activities_.size()) {
  console_.control.poll(0);
  console_.activities_.push_back({std::move(activity)});
  console_.show(console_.activities_);
}

Progress::~Progress() {
  console_.activities_.pop_back();
  console_.show(console_.activities_);
}

void Progress::describe(std::string activity) const {
  console_.control.poll(0);
  console_.activities_[depth_].text = std::move(activity);
  console_.show(console_.activities_);
}

void Progress::advance(double fraction) const {
  console_.control.poll(0);
  console_.activities_[depth_].fraction = fraction;
  console_.show(console_.activities_);
}

}  // namespace ringlet::tools
