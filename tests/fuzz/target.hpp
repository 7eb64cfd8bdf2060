// What the fuzz targets share. A finding is a crash, a sanitizer's report, an input that takes too
// long, or any exception but an Error that blames the input.
#pragma once

#include "support/files/files.hpp"

namespace ringlet::fuzz {

// Each target defines this. The bytes end where their allocation does, so reading on is caught.
void try_input(const Bytes& input);

[[noreturn]] void report(std::string_view finding);

// Gives whether `action` succeeded.
template <class Action>
bool attempt(const Action& action) {
  try {
    action();
    return true;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::internal) report(error.what());
    return false;
  }
}

}  // namespace ringlet::fuzz
