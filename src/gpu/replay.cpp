#include "gpu/replay.hpp"

#include <algorithm>

#include "support/error.hpp"

namespace ringlet::gpu {
namespace {

// These are estimates, from a launch costing some 3 us and an instantiation some 10 us a node.
constexpr size_t shortest_graph = 4;
constexpr size_t shortest_loop_batch = 32;
constexpr size_t longest_batch = 1024;  // The device is idle while the first is being gathered.
constexpr int sightings_to_record = 3;
constexpr size_t max_recordings = 256;

bool has_same_arguments(const Command& a, const Command& b) {
  return a.grid == b.grid && std::ranges::equal(a.words, b.words);
}

bool can_share_graph(const Batch& a, const Batch& b) {
  if (a.hash() != b.hash() || a.size() != b.size()) return false;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i].function != b[i].function) return false;
    if (a[i].function->is_routine() && !has_same_arguments(a[i], b[i])) return false;
  }
  return true;
}

}  // namespace

void Batch::add(const Command& command) {
  entries_.push_back(
      {command.function, command.grid, command.pointer_count, words_.size(), command.words.size()});
  words_.insert(words_.end(), command.words.begin(), command.words.end());
  const auto mix = [this](uint64_t word) { hash_ = (std::rotl(hash_, 23) ^ word) * 0x100000001b3; };
  mix(std::bit_cast<uint64_t>(command.function));
  if (command.function->is_routine()) std::ranges::for_each(command.words, mix);
}

void Batch::clear() {
  entries_.clear();
  words_.clear();
  hash_ = 0;
}

Command Batch::operator[](size_t index) const {
  const Entry& entry = entries_[index];
  return {entry.function, entry.grid, entry.pointer_count,
          DimsView(words_).subspan(entry.first_word, entry.word_count)};
}

void Replayer::add(const Command& command) {
  if (!has_graphs_) return stream_.launch(command);
  batch_.add(command);
  if (batch_.size() == longest_batch) submit();
}

void Replayer::end_iteration() {
  if (batch_.size() >= shortest_loop_batch) submit();
}

void Replayer::submit() {
  try {
    Recording* recording = batch_.size() >= shortest_graph ? &find_recording() : nullptr;
    if (recording != nullptr && ++recording->sightings == sightings_to_record) record(*recording);
    if (recording != nullptr && recording->graph) {
      replay(*recording);
    } else {
      launch_batch();
    }
  } catch (...) {
    recent_.clear();  // One may be half updated.
    batch_.clear();
    throw;
  }
  batch_.clear();
}

Replayer::Recording& Replayer::find_recording() {
  const auto found = std::ranges::find_if(
      recent_, [&](const Recording& each) { return can_share_graph(each.batch, batch_); });
  if (found != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, found);
  } else {
    if (recent_.size() == max_recordings) recent_.pop_back();
    recent_.push_front({batch_});
  }
  return recent_.front();
}

void Replayer::launch_batch() {
  for (size_t i = 0; i < batch_.size(); ++i) stream_.launch(batch_[i]);
}

// A library may do what a graph cannot hold. Its batch is then launched plainly, as it was before,
// and any failure that was not the graph's own shows there.
void Replayer::record(Recording& recording) {
  std::vector<Command> commands;
  for (size_t i = 0; i < batch_.size(); ++i) commands.push_back(batch_[i]);
  recording.batch = batch_;
  try {
    recording.graph = stream_.record(commands);
  } catch (const Error&) {
    recording.graph = nullptr;
  }
}

void Replayer::replay(Recording& recording) {
  for (size_t i = 0; i < batch_.size(); ++i) {
    if (!has_same_arguments(batch_[i], recording.batch[i])) recording.graph->update(i, batch_[i]);
  }
  std::swap(recording.batch, batch_);
  recording.graph->launch();
}

}  // namespace ringlet::gpu
