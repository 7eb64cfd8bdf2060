// The memory that a function's constants lie in, which several of them may share.
#pragma once

#include <vector>

#include "ir/graph.hpp"
#include "support/files/files.hpp"
#include "support/threads/thread_pool.hpp"

namespace ringlet {

inline const char* end_of(const Bytes& bytes) { return bytes.view.data() + bytes.view.size(); }

// What the chosen tensors span, in the order that they are met, with overlaps joined.
std::vector<Bytes> constant_blocks(ir::Function& function, bool (*is_chosen)(const Tensor&));

// A copy in memory. Mapped pages are released as they are read.
Bytes copy_in_parallel(const Bytes& bytes, ThreadPool& threads);

// Copies each constant that has no owner, and unless `stay_mapped` each that lies in a mapped file,
// so that nothing outside the function can change it.
void own_constants(ir::Function& function, bool stay_mapped, ThreadPool& threads);

}  // namespace ringlet
