// What Ringlet keeps on disk for its user: a secret key, and caches of bounded size.
#pragma once

#include <cstdint>
#include <string>

#include "support/files/checksum.hpp"

namespace ringlet {

// The key that marks compiled code as this user's own. It is made at first use, in
// $XDG_STATE_HOME/ringlet or ~/.local/state/ringlet. Where no file can be kept there that only this
// user may read, the key lasts as long as the process.
HashKey user_key();

// A cache's entries are named by 32 hexadecimal digits and then `suffix`. This deletes those that
// were used longest ago, until the rest fit in `limit` bytes or only the latest is left.
void evict_entries(const std::string& folder, std::string_view suffix, int64_t limit);
void mark_as_used(const std::string& entry);

}  // namespace ringlet
