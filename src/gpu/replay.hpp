// Launches a batch of commands as a graph, if the same functions have come in that order before.
//
// The host's steps run every time, and it is what they enqueue that is compared with the recording.
// So replay needs no proof about branches, shapes or addresses, and cannot change a result.
//
// A graph is never updated. A kernel whose arguments have been seen to change reads them from a
// table in device memory, which one copy fills for the whole batch. A command that cannot, as a
// library's, is launched by itself between two graphs.
#pragma once

#include <functional>
#include <list>

#include "gpu/device.hpp"

namespace ringlet::gpu {

// Commands that own their words.
class Batch {
 public:
  void add(const Command& command);
  void clear();
  size_t size() const { return entries_.size(); }
  Command operator[](size_t index) const;
  uint64_t hash() const { return hash_; }  // Equal for batches that can share a recording.

 private:
  struct Entry {
    const Function* function;
    Grid grid;
    int64_t pointer_count;
    size_t first_word, word_count;
  };
  std::vector<Entry> entries_;
  Dims words_;
  uint64_t hash_ = 0;
};

class Replayer {
 public:
  // What it needs of its queue. Neither may wait for the device.
  struct Services {
    std::function<void(std::byte* to, std::span<const std::byte> from)> upload;
    std::function<void(std::shared_ptr<const void>)> retire;
  };

  Replayer(Device& device, CommandStream& stream, Services services)
      : device_(device), stream_(stream), services_(std::move(services)) {}

  void add(const Command& command);
  // Ends the batch if it is long enough, so that a short body is replayed several times over.
  void end_iteration();
  // Hands the stream all that has been added.
  void submit();

 private:
  // Where a command's arguments are when it is replayed. One change is forgiven, since memory moves
  // when it first grows.
  enum class Arguments : uint8_t { in_graph, in_graph_once_changed, in_table, in_call };
  struct Span {
    size_t begin, end;
    std::unique_ptr<Graph> graph;
  };
  struct Graphs {
    std::shared_ptr<std::byte> table;
    Dims words;  // What the table has been given.
    std::vector<Span> spans;
  };
  struct Recording {
    Batch batch;  // As of the last change.
    std::vector<Arguments> arguments;
    int64_t sightings = 0;  // Since `arguments` last changed.
    std::shared_ptr<Graphs> graphs;
  };

  Recording& find_recording();
  void note_changes(Recording& recording);
  void list_table(const Recording& recording);
  std::shared_ptr<Graphs> record(const Recording& recording);
  void replay(const Recording& recording);
  void launch(size_t begin, size_t end);

  Device& device_;
  CommandStream& stream_;
  Services services_;
  Batch batch_;
  Dims table_;
  std::list<Recording> recent_;  // The latest first.
};

}  // namespace ringlet::gpu
