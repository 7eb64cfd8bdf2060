// Checksums of large blocks of memory. Files hold them, so their definition can never change.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "support/files.hpp"
#include "support/thread_pool.hpp"

namespace ringlet {

// The low and the high half of an XXH3-128 hash.
using Checksum = std::array<uint64_t, 2>;

Checksum hash_of(std::string_view bytes);

// For each block, the hash of the hashes of its pieces of 2 MiB. Mapped pages are released as soon
// as they have been read.
std::vector<Checksum> checksums_of(std::span<const Bytes> blocks, ThreadPool& threads);

}  // namespace ringlet
