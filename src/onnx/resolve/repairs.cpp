#include "onnx/resolve/repairs.hpp"

#include <algorithm>

namespace ringlet::onnx {

void Repairs::note(Repair kind, const std::string& what, const Traceback& place) {
  if (strict_) {
    throw Error(ErrorKind::invalid_model, "strict mode refuses this model: " + what, place);
  }
  if (std::ranges::count(seen_, kind) > 0) return;
  seen_.push_back(kind);
  warnings_.push_back(what + describe_traceback(place));
}

}  // namespace ringlet::onnx
