// Catches an error so that a test can compare its message.
#pragma once

#include <string>

#include "support/error.hpp"

namespace ringlet::testing {

template <class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace ringlet::testing
