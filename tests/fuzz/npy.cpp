// Reads .npy and .npz files. What is read must survive being written and read again.
#include "cli/npy.hpp"

#include <filesystem>

#include "cli/zip.hpp"
#include "fuzz/target.hpp"

namespace ringlet::fuzz {
namespace {

void try_array(const Bytes& file) {
  const Tensor tensor = cli::read_npy(file, DType::bf16);
  const std::string written = cli::write_npy(tensor);
  if (cli::write_npy(cli::read_npy(Bytes::of(written), DType::bf16)) != written) {
    report("the array changed on its way through a file");
  }
}

}  // namespace

void try_input(const Bytes& input) {
  try {
    if (!input.view.starts_with("PK")) return try_array(input);
    for (const auto& [name, member] : cli::read_zip(input)) try_array(member);
  } catch (const std::filesystem::filesystem_error&) {
    return;  // Text that is not Unicode, which the command reports as it does an Error.
  }
}

}  // namespace ringlet::fuzz
