#include "onnx/resolve/resolve.hpp"

#include "onnx/resolve/functions.hpp"
#include "onnx/resolve/leftovers.hpp"
#include "onnx/resolve/scopes.hpp"

namespace ringlet::onnx {

void resolve(Model& model, Repairs& repairs) {
  inline_functions(model, repairs);
  resolve_scopes(model.graph, model.opsets, repairs);
  update_leftover_attributes(model.graph, repairs);
}

}  // namespace ringlet::onnx
