// Launches a batch of commands as one graph, if the same functions have come in that order before.
//
// The host's steps run every time, and it is what they enqueue that is compared with the recording.
// So replay needs no proof about branches, shapes or addresses, and cannot change a result: a
// kernel whose arguments differ is updated, and a batch whose functions differ is another batch.
#pragma once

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
  // Equal for batches that can share a graph. A routine cannot be updated, so its words count.
  uint64_t hash() const { return hash_; }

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
  Replayer(CommandStream& stream, bool has_graphs) : stream_(stream), has_graphs_(has_graphs) {}

  void add(const Command& command);
  // Ends the batch if it is long enough, so that a short body is replayed several times over.
  void end_iteration();
  // Hands the stream all that has been added.
  void submit();

 private:
  struct Recording {
    Batch batch;  // With the arguments that the graph has now.
    int64_t sightings = 0;
    std::unique_ptr<Graph> graph;
  };

  Recording& find_recording();
  void launch_batch();
  void record(Recording& recording);
  void replay(Recording& recording);

  CommandStream& stream_;
  bool has_graphs_;
  Batch batch_;
  std::list<Recording> recent_;  // The latest first.
};

}  // namespace ringlet::gpu
