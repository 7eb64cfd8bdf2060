// Finds KV caches: the results of write_cache, and the values that it or a concat carries from one
// iteration or one run to the next. runtime/kv_cache.hpp says how they are laid out.
#pragma once

#include <optional>
#include <unordered_map>

#include "ir/graph.hpp"

namespace ringlet::lower {

// The axis along which a concat or a write_cache adds to its first operand.
std::optional<int32_t> written_axis(const ir::Node& node);

// The sequence axis of each cache.
using KvCaches = std::unordered_map<const ir::Value*, int32_t>;

KvCaches find_kv_caches(const ir::Function& function);

}  // namespace ringlet::lower
