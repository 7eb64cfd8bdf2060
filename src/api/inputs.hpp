// Checks the values that a caller gives against a model's declared inputs.
#pragma once

#include "api/model.hpp"

namespace ringlet {

// Throws an error that names the input and says what it takes. Returns another value to use
// instead, if the caller gave one element of some rank for a scalar.
std::optional<Datum> check_input(const Port& port, const Datum& given);

}  // namespace ringlet
