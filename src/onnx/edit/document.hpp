// An ONNX file that is open for editing. Writing it copies from the original all that a Model does
// not hold, such as documentation, metadata, sparse weights and references to external data.
#pragma once

#include <string>
#include <unordered_map>

#include "onnx/edit/changes.hpp"
#include "onnx/model.hpp"
#include "onnx/proto/external_data.hpp"

namespace ringlet::onnx {

class Document {
 public:
  // `subject` names the bytes in errors. Resolving the scopes makes the first changes.
  Document(Bytes bytes, ExternalData& external, const std::string& subject, Changes& changes);

  // Its functions, and the attributes of its nodes other than bodies, may be dropped but not
  // changed. An initializer that is given another value is written afresh.
  Model model;

  std::string write() const;

 private:
  // What a named value's messages were.
  struct Originals {
    std::string_view input, output, inner, initializer;
    bool is_sparse = false;
    Tensor value;
  };

  void adopt(Graph& graph, Changes& changes);
  const Originals& originals_of(const std::string& name) const;
  std::string write(const Graph& graph) const;
  std::string write(const Node& node) const;
  std::string write(const Attribute& attribute, std::string_view original) const;

  Bytes bytes_;
  std::unordered_map<std::string, Originals> originals_;
};

}  // namespace ringlet::onnx
