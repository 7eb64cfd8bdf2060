#include "onnx/resolve.hpp"

#include "onnx/functions.hpp"
#include "onnx/scopes.hpp"

namespace ringlet::onnx {

void resolve(Model& model, Repairs& repairs) {
  inline_functions(model, repairs);
  resolve_scopes(model.graph, model.opsets, repairs);
}

}  // namespace ringlet::onnx
