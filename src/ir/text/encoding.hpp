// The IR as bytes. Unlike text, this keeps everything exactly, and leaves tensors to the caller.
// It follows the primitives wherever they go, so only the build that wrote it may read it.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "ir/graph.hpp"
#include "support/binary.hpp"

namespace ringlet::ir {

using WriteTensor = std::function<void(BinaryWriter&, const Tensor&)>;
using ReadTensor = std::function<Tensor(BinaryReader&)>;

std::string encode(const Function& function, const WriteTensor& write_tensor);
std::unique_ptr<Function> decode(std::string_view bytes, const ReadTensor& read_tensor);

}  // namespace ringlet::ir
