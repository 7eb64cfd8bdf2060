// A line on a terminal that says what a long command is doing.
#pragma once

#include <functional>

#include "tools/console.hpp"

namespace ringlet::cli {

// They share one line on standard error, if that is a terminal, once work has gone on for half a
// second. An empty list erases the line. For the main thread alone.
void show_progress(std::span<const tools::Activity> activities);

// Takes the line off the terminal while `write` uses it.
void without_progress(const std::function<void()>& write);

}  // namespace ringlet::cli
