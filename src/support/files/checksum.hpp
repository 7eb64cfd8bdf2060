// Checksums of large blocks of memory. Files hold them, so their definition can never change.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "support/files/files.hpp"
#include "support/threads/thread_pool.hpp"

namespace ringlet {

// The low and the high half of an XXH3-128 hash.
using Checksum = std::array<uint64_t, 2>;

// Random bytes that take the place of XXH3's public secret.
using HashKey = std::array<char, 192>;

Checksum hash_of(std::string_view bytes, const HashKey* key = nullptr);

// For each block, the hash of the hashes of its pieces of 2 MiB. Mapped pages are released as soon
// as they have been read.
std::vector<Checksum> checksums_of(std::span<const Bytes> blocks, ThreadPool& threads,
                                   const HashKey* key = nullptr);

}  // namespace ringlet
