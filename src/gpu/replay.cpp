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

// A graph fixes each grid. So a kernel with a table gets this many groups, and the spare ones
// return.
int64_t group_capacity(const Command& command) {
  constexpr int64_t fewest = 64;
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max(command.grid[0], fewest)));
}

bool has_same_arguments(const Command& a, const Command& b) {
  return a.grid == b.grid && std::ranges::equal(a.words, b.words);
}

Grid recorded_grid(const Command& command) {
  if (!command.function->takes_table) return {};
  return {group_capacity(command), command.grid[1], command.grid[2]};
}

bool can_share_recording(const Batch& a, const Batch& b) {
  if (a.hash() != b.hash() || a.size() != b.size()) return false;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i].function != b[i].function || recorded_grid(a[i]) != recorded_grid(b[i])) return false;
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
  if (command.function != nullptr) mix(recorded_grid(command)[0]);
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
  if (!device_.has_graphs) return stream_.launch(command);
  batch_.add(command);
  if (batch_.size() == longest_batch) submit();
}

void Replayer::end_iteration() {
  if (batch_.size() >= shortest_loop_batch) submit();
}

void Replayer::submit() {
  try {
    Recording* recording = batch_.size() >= shortest_graph ? &find_recording() : nullptr;
    if (recording != nullptr) {
      note_changes(*recording);
      if (++recording->sightings == sightings_to_record) recording->graphs = record(*recording);
    }
    if (recording != nullptr && recording->graphs) {
      replay(*recording);
    } else {
      launch(0, batch_.size());
    }
  } catch (...) {
    batch_.clear();
    throw;
  }
  batch_.clear();
}

Replayer::Recording& Replayer::find_recording() {
  const auto found = std::ranges::find_if(
      recent_, [&](const Recording& each) { return can_share_recording(each.batch, batch_); });
  if (found != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, found);
    return recent_.front();
  }
  if (recent_.size() == max_recordings) {
    services_.retire(recent_.back().graphs);
    recent_.pop_back();
  }
  recent_.push_front({batch_, std::vector(batch_.size(), Arguments::in_graph)});
  return recent_.front();
}

void Replayer::note_changes(Recording& recording) {
  using enum Arguments;
  bool has_changed = false;
  for (size_t i = 0; i < batch_.size(); ++i) {
    Arguments& arguments = recording.arguments[i];
    if (arguments >= in_table || has_same_arguments(batch_[i], recording.batch[i])) continue;
    const Arguments loose = batch_[i].function->takes_table ? in_table : in_call;
    arguments = arguments == in_graph ? in_graph_once_changed : loose;
    has_changed = true;
  }
  if (!has_changed) return;
  recording.batch = batch_;
  recording.sightings = 0;
  if (recording.graphs) services_.retire(std::exchange(recording.graphs, nullptr));
}

// Each kernel's entry is its count of groups, and then its words.
void Replayer::list_table(const Recording& recording) {
  table_.clear();
  for (size_t i = 0; i < batch_.size(); ++i) {
    if (recording.arguments[i] != Arguments::in_table) continue;
    const Command command = batch_[i];
    table_.push_back(command.grid[0]);
    table_.insert(table_.end(), command.words.begin(), command.words.end());
  }
}

// A library may do what a graph cannot hold. Its commands are then launched plainly, as they were
// before, and any failure that was not the graph's own shows there.
std::shared_ptr<Replayer::Graphs> Replayer::record(const Recording& recording) {
  auto graphs = std::make_shared<Graphs>();
  list_table(recording);
  if (!table_.empty()) {
    graphs->table = device_.allocate(std::ssize(table_) * int64_t{sizeof(int64_t)});
    if (!graphs->table) return nullptr;
  }
  std::vector<Command> commands;
  for (size_t i = 0, word = 0; i < batch_.size(); ++i) {
    Command& command = commands.emplace_back(batch_[i]);
    if (recording.arguments[i] != Arguments::in_table) continue;
    command.grid = recorded_grid(command);
    command.table = graphs->table.get() + (word + 1) * sizeof(int64_t);
    word += 1 + command.words.size();
  }
  for (size_t begin = 0, end = 0; begin < commands.size(); begin = ++end) {
    while (end < commands.size() && recording.arguments[end] != Arguments::in_call) ++end;
    if (end - begin < shortest_graph) continue;
    try {
      graphs->spans.push_back(
          {begin, end, stream_.record(std::span(commands).subspan(begin, end - begin))});
    } catch (const Error&) {
      continue;
    }
  }
  return graphs->spans.empty() ? nullptr : graphs;
}

void Replayer::replay(const Recording& recording) {
  Graphs& graphs = *recording.graphs;
  list_table(recording);
  if (table_ != graphs.words) {
    services_.upload(graphs.table.get(), std::as_bytes(std::span(table_)));
    graphs.words = table_;
  }
  size_t next = 0;
  for (const Span& span : graphs.spans) {
    launch(std::exchange(next, span.end), span.begin);
    span.graph->launch();
  }
  launch(next, batch_.size());
}

void Replayer::launch(size_t begin, size_t end) {
  for (size_t i = begin; i < end; ++i) stream_.launch(batch_[i]);
}

}  // namespace ringlet::gpu
