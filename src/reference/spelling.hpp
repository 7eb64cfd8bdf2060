// Casts between one number and its spelling.
#pragma once

#include <string>
#include <string_view>

#include "support/dtype.hpp"

namespace ringlet::reference {

// The shortest decimal that reads back the same, or else "NaN", "INF" or "-INF".
std::string spell_number(DType dtype, const void* element);

// Takes those spellings in either case. Throws if the text is not a number.
void read_number(std::string_view text, DType dtype, void* element);

}  // namespace ringlet::reference
