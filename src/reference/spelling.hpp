// Casts between one number and its spelling.
#pragma once

#include <array>
#include <string_view>

#include "support/dtype.hpp"

namespace ringlet::reference {

using Spelling = std::array<char, 32>;  // Room for any number.

// The shortest decimal that reads back the same, or else "NaN", "INF" or "-INF".
std::string_view spell_number(DType dtype, const void* element, Spelling& room);

// Takes those spellings in either case. Throws if the text is not a number.
void read_number(std::string_view text, DType dtype, void* element);

}  // namespace ringlet::reference
