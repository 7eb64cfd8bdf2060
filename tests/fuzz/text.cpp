// Parses the IR's text. What parses must print as text that parses.
#include "ir/text/text.hpp"

#include "fuzz/target.hpp"
#include "support/budget.hpp"

namespace ringlet::fuzz {

void try_input(const Bytes& input) {
  const Budget budget(1 << 18, 0);  // One number may stand for a constant of any size.
  std::string printed;
  try {
    printed = ir::print(*ir::parse(input.view));
  } catch (const Error&) {
    return;  // The verifier's errors are internal ones, wherever the IR came from.
  }
  const Budget unlimited(0, 0);
  try {
    ir::parse(printed);
  } catch (const Error& error) {
    report(fmt::format("{}, in:\n{}", error.what(), printed));
  }
}

}  // namespace ringlet::fuzz
