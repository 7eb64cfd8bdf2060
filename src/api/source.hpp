// Where a model came from. A loaded model keeps this in place of its graph, and reads it again to
// save itself or to replace a default. If it is a file, that takes no memory in the meantime.
#pragma once

#include <optional>
#include <string>

#include "api/container.hpp"
#include "onnx/external_data.hpp"
#include "onnx/model.hpp"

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
  void release_pages() const;

 private:
  Source(Bytes bytes, onnx::ExternalData external, std::string subject, ThreadPool& threads);
  std::vector<Bytes> files() const;

  std::optional<onnx::Model> model_;
  std::optional<Container> container_;
  Bytes proto_;
  onnx::ExternalData external_;
  std::string subject_;
};

// The ONNX model that a file is, or that a .ringlet file holds.
onnx::Model read_source_file(const std::string& path);

// The durable part of a .ringlet file. Its sections come first, and view the model's weights.
std::vector<Section> source_sections(const onnx::Model& model);

}  // namespace ringlet
