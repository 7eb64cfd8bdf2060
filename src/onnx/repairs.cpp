#include "onnx/repairs.hpp"

#include <algorithm>

#include "support/error.hpp"

namespace ringlet::onnx {

void Repairs::note(Repair kind, const std::string& what, const std::string& place) {
  if (strict_) {
    Error error(ErrorKind::invalid_model, "strict mode refuses this model: " + what);
    if (!place.empty()) error.locate(place);
    throw Error(error);
  }
  if (std::ranges::count(seen_, kind) > 0) return;
  seen_.push_back(kind);
  warnings_.push_back(what + place);
}

}  // namespace ringlet::onnx
