#include "gpu/tuning/winners.hpp"

#include <algorithm>
#include <filesystem>

#include "support/files/user_files.hpp"

namespace ringlet::gpu {
namespace {

// Each release and each driver starts a file of its own, and a line takes some 60 bytes.
constexpr int64_t winners_limit = 16 << 20;

std::string hashed(std::string_view text) {
  const auto [low, high] = hash_of(text);
  return fmt::format("{:016x}{:016x}", high, low);
}

std::vector<std::string> split_at(char separator, std::string_view text) {
  std::vector<std::string> pieces;
  while (!text.empty()) {
    pieces.emplace_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(pieces.back().size() + 1, text.size()));
  }
  return pieces;
}

}  // namespace

Winners::Winners(const std::string& folder, std::string_view device)
    : folder_(folder), path_(folder + "/" + hashed(device)) {
  reload();
}

std::optional<Picks> Winners::find(std::string_view key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = by_digest_.find(hashed(key));
  return found != by_digest_.end() ? std::optional(found->second) : std::nullopt;
}

// A damaged line does no harm, as picks count only if they are just what a kernel offers.
void Winners::reload() {
  if (folder_.empty()) return;
  Bytes file;
  try {
    file = read_file(path_, ErrorKind::invalid_input);
  } catch (const Error&) {
    return;
  }
  mark_as_used(path_);
  const std::scoped_lock lock(mutex_);
  for (const std::string& line : split_at('\n', file.view)) {
    const std::vector<std::string> fields = split_at('\t', line);
    if (fields.size() > 1) by_digest_[fields[0]].assign(fields.begin() + 1, fields.end());
  }
}

void Winners::add(std::string_view key, const Picks& picks) {
  std::string line = hashed(key);
  {
    const std::scoped_lock lock(mutex_);
    by_digest_[line] = picks;
  }
  if (folder_.empty()) return;
  for (const std::string& pick : picks) line += '\t' + pick;
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  update_file(path_, [&](std::string_view lines) {
    return fmt::format("{}{}\n", lines.substr(0, lines.rfind('\n') + 1), line);
  });
  evict_entries(folder_, "", winners_limit);
}

}  // namespace ringlet::gpu
