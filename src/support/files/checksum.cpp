#include "support/files/checksum.hpp"

#include <xxhash.h>

namespace ringlet {

Checksum hash_of(std::string_view bytes, const HashKey* key) {
  const XXH128_hash_t hash = key == nullptr ? XXH3_128bits(bytes.data(), bytes.size())
                                            : XXH3_128bits_withSecret(bytes.data(), bytes.size(),
                                                                      key->data(), key->size());
  return {hash.low64, hash.high64};
}

std::vector<Checksum> checksums_of(std::span<const Bytes> blocks, ThreadPool& threads,
                                   const HashKey* key) {
  constexpr size_t piece_size = 2 << 20;
  std::vector<Bytes> pieces;
  for (const auto& [view, owner] : blocks) {
    for (size_t start = 0; start < view.size(); start += piece_size) {
      pieces.push_back({view.substr(start, piece_size), owner});
    }
  }
  std::vector<Checksum> hashes(pieces.size());
  threads.run(std::ssize(pieces), [&](int64_t index, int /*worker*/) {
    hashes[index] = hash_of(pieces[index].view, key);
    release_pages(pieces[index]);
  });

  std::vector<Checksum> checksums;
  const Checksum* next = hashes.data();
  for (const Bytes& block : blocks) {
    const size_t count = (block.view.size() + piece_size - 1) / piece_size;
    checksums.push_back(
        hash_of({reinterpret_cast<const char*>(next), count * sizeof(Checksum)}, key));
    next += count;
  }
  return checksums;
}

}  // namespace ringlet
