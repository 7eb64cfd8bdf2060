// Where a model came from. A loaded model keeps this in place of its graph, and reads it again to
// save itself or to compile a second program. If it is a file, that takes no memory in the
// meantime.
#pragma once

#include <optional>
#include <string>

#include "api/saved/container.hpp"
#include "onnx/edit/adapt.hpp"
#include "onnx/proto/external_data.hpp"

namespace ringlet {

class Source {
 public:
  // Each takes an ONNX model or a .ringlet file.
  static Source of_file(const std::string& path, ThreadPool& threads);
  static Source of_bytes(const Bytes& bytes, ThreadPool& threads);
  explicit Source(onnx::Model model) : model_(std::move(model)) {}

  // The model as it was written, before any repair. For one thread at a time.
  onnx::Model read(ThreadPool& threads);

  // Null unless it is a .ringlet file.
  const Container* container() const { return container_ ? &*container_ : nullptr; }
  // The absolute paths of the model's own file, if it has one, and then of its external data.
  std::vector<std::string> paths() const;

  // Throws if a file has been overwritten, so that what was read of it is not to be relied on.
  void require_unchanged() const;
  void release_pages() const;
  void copy_to_memory(ThreadPool& threads);

  // Of what is not mapped from a file: the memory that keeping the source costs.
  size_t bytes_in_memory() const;
  // Whether some weights are the caller's, and so last only as long as the load.
  bool borrows_weights() const;
  void own_weights();

 private:
  Source(Bytes bytes, onnx::ExternalData external, std::string subject, ThreadPool& threads);
  std::vector<Bytes> files() const;

  std::optional<onnx::Model> model_;
  std::optional<Container> container_;
  Bytes proto_;
  onnx::ExternalData external_;
  std::string subject_;
  std::string path_;
};

// The ONNX model that a file is, or that a .ringlet file holds. The adaptation gains what that
// was saved with.
onnx::Model read_source_file(const std::string& path, onnx::Adaptation& adaptation);

// The durable part of a .ringlet file. Its sections come first, and view the model's weights.
std::vector<Section> source_sections(const onnx::Model& model);

}  // namespace ringlet
