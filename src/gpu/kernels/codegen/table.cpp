// A kernel that chose between its parameters and a table would hold them all in registers, which
// cost a GEMV 30 more of them on sm_80 and made it spill on gfx90a. AMD's parameters lie in memory
// anyway, so there only a pointer is chosen. On CUDA the kernel is compiled a second time.
#include "gpu/kernels/codegen/table.hpp"

#include <fmt/format.h>

namespace ringlet::gpu::kernels {
namespace {

// In AMD's constant address space, a word is read once for a whole wave.
std::string_view read_only(Dialect dialect) {
  return dialect == Dialect::hip ? "const __attribute__((address_space(4)))" : "const";
}

}  // namespace

std::string table_parameter(Dialect dialect) {
  return fmt::format("{} i64* __restrict__ replay_table", read_only(dialect));
}

std::string table_reads(Dialect dialect, size_t pointer_count, size_t number_count) {
  const bool is_hip = dialect == Dialect::hip;
  std::string text = fmt::format(
      "  if (replay_table != 0 && GROUP_ID >= replay_table[-1]) return;\n"
      "  {0} i64* replay_words = replay_table;\n",
      read_only(dialect));
  if (is_hip) {
    text += fmt::format(
        "  if (replay_table == 0) replay_words = ({} "
        "i64*)__builtin_amdgcn_kernarg_segment_ptr();\n",
        read_only(dialect));
  }
  for (size_t i = 0; i < pointer_count; ++i) {
    text += fmt::format("  a{0} = ((char* {1}*)replay_words)[{0}];\n", i, read_only(dialect));
  }
  for (size_t i = 0; i < number_count; ++i) {
    text += fmt::format("  n{} = replay_words[{}];\n", i, pointer_count + i);
  }
  return is_hip ? text : "#ifdef FROM_TABLE\n" + text + "#endif\n";
}

}  // namespace ringlet::gpu::kernels
