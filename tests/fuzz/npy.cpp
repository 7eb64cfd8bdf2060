// Reads .npy and .npz files. What is read must survive being written and read again.
#include "tools/files/npy.hpp"

#include <filesystem>

#include "fuzz/target.hpp"
#include "tools/files/zip.hpp"

namespace ringlet::fuzz {
namespace {

void try_array(const Bytes& file) {
  const Tensor tensor = tools::read_npy(file, DType::bf16);
  const std::string written = tools::write_npy(tensor);
  if (tools::write_npy(tools::read_npy(Bytes::of(written), DType::bf16)) != written) {
    report("the array changed on its way through a file");
  }
}

}  // namespace

void try_input(const Bytes& input) {
  try {
    if (!input.view.starts_with("PK")) return try_array(input);
    for (const auto& [name, member] : tools::read_zip(input)) try_array(member);
  } catch (const std::filesystem::filesystem_error&) {
    return;  // Text that is not Unicode, which the command reports as it does an Error.
  }
}

}  // namespace ringlet::fuzz
