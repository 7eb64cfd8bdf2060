// A seal shows that this user wrote a compiled part, which is run with no further check. It lists
// some sections, and has a hash of them under the user's secret key.
#pragma once

#include <set>

#include "api/saved/container.hpp"

namespace ringlet {

Section seal_sections(std::span<const Section> sections, const std::set<size_t>& numbers,
                      ThreadPool& threads);

// The sections that the seal vouches for. There are none unless it is this user's, and all of them
// are as they were.
std::set<size_t> sealed_sections(std::span<const Section> sections, const Section& seal,
                                 ThreadPool& threads);

}  // namespace ringlet
