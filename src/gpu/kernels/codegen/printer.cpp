#include "gpu/kernels/codegen/printer.hpp"

#include <algorithm>
#include <unordered_set>

#include "gpu/kernels/codegen/dialects.hpp"
#include "gpu/kernels/codegen/helpers.hpp"
#include "gpu/kernels/codegen/table.hpp"
#include "gpu/kernels/codegen/types.hpp"
#include "support/error.hpp"

namespace ringlet::gpu::kernels {
namespace {

constexpr std::string_view parameter_mark = "PARAMETER ";
constexpr std::string_view kernel_mark = "KERNEL {\n";
constexpr int64_t not_an_array = -1;
// Walks of 2 to 4 axes share one source. An axis that is not there costs one uniform branch.
constexpr int64_t usual_rank = 4;

constexpr std::string_view index_definition = R"(#ifdef WIDE_INDICES
typedef i64 Index;
#else
typedef i32 Index;
#endif
)";

std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view piece = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(piece.size() + 1, text.size()));
  return piece;
}

// Visits the lines that have code, without their comments.
void for_each_line(std::string_view text, const auto& visit) {
  while (!text.empty()) {
    std::string_view line = take_until(text, '\n');
    line = line.substr(0, line.find("//"));
    line = line.substr(0, line.find_last_not_of(' ') + 1);
    if (!line.empty()) visit(line);
  }
}

bool is_in_word(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

// Gathers the definitions that a text needs, each after those that it needs in turn.
class Linker {
 public:
  explicit Linker(const std::map<std::string, std::string, std::less<>>& own) : own_(own) {}

  const std::string& text() const { return text_; }

  void satisfy(std::string_view code) {
    auto word = std::ranges::find_if(code, is_in_word);
    while (word != code.end()) {
      const auto end = std::find_if_not(word, code.end(), is_in_word);
      if (seen_.emplace(word, end).second) include({word, end});
      word = std::find_if(end, code.end(), is_in_word);
    }
  }

 private:
  void include(std::string_view name) {
    const auto own = own_.find(name);
    const std::string* definition = own != own_.end() ? &own->second : find_helper(name);
    if (definition == nullptr) return;
    for_each_line(*definition, [&](std::string_view line) { satisfy(line); });
    for_each_line(*definition, [&](std::string_view line) { text_.append(line) += '\n'; });
  }

  const std::map<std::string, std::string, std::less<>>& own_;
  std::unordered_set<std::string_view> seen_;
  std::string text_;
};

std::string entry_parameters(const Signature& signature) {
  std::string list;
  for (size_t i = 0; i < signature.pointer_count; ++i) list += fmt::format("POINTER(a{}), ", i);
  for (size_t i = 0; i < signature.number_count; ++i) list += fmt::format("i64 n{}, ", i);
  return list.substr(0, list.size() - 2);
}

}  // namespace

const KernelSource* with_wide_indices(const Signature& signature) {
  Source source = source_of(signature.kernel);
  source.text.insert(0, "#define WIDE_INDICES\n");
  return signature.registry->add(std::move(source));
}

Printer& Printer::define(std::string_view name, std::string_view text) {
  definitions_[std::string(name.substr(0, name.find('(')))] =
      fmt::format("#define {} {}", name, text);
  return *this;
}

Printer& Printer::define(std::string_view name, int64_t number) {
  numbers_[std::string(name)] = number;
  return define(name, std::to_string(number));
}

Printer& Printer::define(std::string_view name, DType dtype) { return define(name, c_name(dtype)); }

Printer& Printer::input(std::string_view name, DType dtype) {
  declare(fmt::format("const {}*", c_name(dtype)), name, not_an_array);
  return define(fmt::format("read_{}(at)", name), decoded(dtype, fmt::format("p.{}[at]", name)));
}

Printer& Printer::output(std::string_view name, DType dtype) {
  declare(fmt::format("{}*", c_name(dtype)), name, not_an_array);
  return define(fmt::format("write_{}(at, value)", name),
                fmt::format("p.{}[at] = {}", name, encoded(dtype, "value")));
}

Printer& Printer::walk(std::string_view name, int64_t rank,
                       const std::vector<std::string>& tensors) {
  rank = rank <= 1 ? 1 : std::max(rank, usual_rank);
  signature_.walks[std::string(name)] = {rank, signature_.parameters.size(), tensors.size()};
  if (rank > 1) declare("Divisor", fmt::format("{}_extents", name), rank - 1);
  body_ += "typedef struct {";
  for (const std::string& tensor : tensors) {
    declare("Index", fmt::format("{}_{}", name, tensor), rank);
    body_ += fmt::format(" Index {};", tensor);
  }
  body_ += fmt::format(" }} {0};\nDEVICE {0} locate_{0}(const Arguments p, Index i) {{\n", name);
  body_ += fmt::format("  {} at = {{0}};\n", name);
  const auto step = [&](int64_t axis, std::string_view indent, std::string_view coordinate) {
    for (const std::string& tensor : tensors) {
      body_ += fmt::format("{0}at.{1} += {2} * p.{3}_{1}[{4}];\n", indent, tensor, coordinate, name,
                           axis);
    }
  };
  for (int64_t axis = 0; axis < rank - 1; ++axis) {
    const std::string extent = fmt::format("p.{}_extents[{}]", name, axis);
    body_ += fmt::format("  if ({0}.value > 1) {{\n    const Index j = peel(&i, {0});\n", extent);
    step(axis, "    ", "j");
    body_ += "  }\n";
  }
  step(rank - 1, "  ", "i");
  body_ += "  return at;\n}\n";
  return *this;
}

Printer& Printer::add(std::string_view text) {
  for_each_line(text, [&](std::string_view line) {
    if (line.starts_with(parameter_mark)) return declare(line.substr(parameter_mark.size()));
    body_.append(line) += '\n';
  });
  return *this;
}

Printer& Printer::without_table() {
  may_take_table_ = false;
  return *this;
}

Printer& Printer::prologue(std::string_view member, std::string_view text) {
  members_ += fmt::format("  {}\n", member);
  for_each_line(text, [&](std::string_view line) { prologue_.append(line) += '\n'; });
  return *this;
}

// Takes, for example, "Index count, steps[RANK];" or "const Entry* sorted;".
void Printer::declare(std::string_view declaration) {
  const size_t star = declaration.find('*');
  const size_t type_end = star != declaration.npos ? star + 1 : declaration.find(' ');
  std::string_view list = declaration.substr(type_end, declaration.find(';') - type_end);
  while (!list.empty()) {
    std::string_view item = take_until(list, ',').substr(1);
    const std::string_view name = take_until(item, '[');
    const int64_t count =
        item.empty() ? not_an_array : numbers_.at(std::string(take_until(item, ']')));
    declare(declaration.substr(0, type_end), name, count);
  }
}

void Printer::declare(std::string_view type, std::string_view name, int64_t count) {
  using enum Parameter::Kind;
  if (type.ends_with('*')) {
    const size_t slot = signature_.pointer_count++;
    signature_.parameters.push_back({std::string(name), pointer, 1, slot});
    members_ += fmt::format("  GLOBAL {} {};\n", type, name);
    unpacking_ += fmt::format("  p.{} = (GLOBAL {})ADDRESS(a{});\n", name, type, slot);
    return;
  }
  const auto kind = type == "Divisor" ? divisor : type == "Index" ? index : number;
  const auto element = [&](int64_t i) {
    return count == not_an_array ? std::string(name) : fmt::format("{}[{}]", name, i);
  };
  size_t& slot = signature_.number_count;
  signature_.parameters.push_back({std::string(name), kind, std::abs(count), slot});
  members_ += fmt::format("  {} {};\n", type, element(count));
  for (int64_t i = 0; i < std::abs(count); ++i, slot += kind == divisor ? 2 : 1) {
    unpacking_ +=
        kind == divisor
            ? fmt::format("  p.{} = HOLD(divisor_of(n{}, n{}));\n", element(i), slot, slot + 1)
            : fmt::format("  p.{} = HOLD(({})n{});\n", element(i), type, slot);
  }
}

Routine Printer::print(KernelRegistry& registry, std::string_view name,
                       std::string_view text) const {
  Printer whole = *this;
  whole.add(text).add("PARAMETER Index first_group;");
  whole.define("THREADS", group_size);
  if (!numbers_.contains("RESIDENT_GROUPS")) whole.define("RESIDENT_GROUPS", 0);
  if (!definitions_.contains("HOLD")) whole.define("HOLD(number)", "number");
  whole.define("MAX_INDEX", "(Index)(~(u64)0 >> (65 - 8 * sizeof(Index)))");
  whole.define("GROUP", "(p.first_group + (Index)GROUP_ID)");
  whole.define("ITEM", "(GROUP * THREADS + THREAD)");

  const std::string entry = fmt::format("ringlet_{}", name);
  std::string code =
      fmt::format("typedef struct {{\n{}}} Arguments;\n{}", whole.members_, whole.body_);
  const Dialect dialect = registry.hardware().dialect;
  const Signature& signature = whole.signature_;
  const bool takes_table = may_take_table_ && dialect != Dialect::opencl;  // That has no graphs.
  std::string opening = fmt::format("ENTRY {}({}", entry, entry_parameters(signature));
  opening += takes_table ? fmt::format(", {}) {{\n", table_parameter(dialect)) : ") {\n";
  if (takes_table) opening += table_reads(dialect, signature.pointer_count, signature.number_count);
  code.replace(code.find(kernel_mark), kernel_mark.size(),
               opening + "  Arguments p;\n" + whole.unpacking_ + prologue_);
  Linker linker(whole.definitions_);
  const std::string start = prelude(registry.hardware().dialect);
  linker.satisfy(start);
  linker.satisfy(code);

  std::string source = start;
  source.append(index_definition).append(linker.text()).append(code);
  whole.signature_.registry = &registry;
  whole.signature_.kernel = registry.add({entry, std::move(source), group_size, takes_table});
  return std::make_shared<Signature>(std::move(whole.signature_));
}

}  // namespace ringlet::gpu::kernels
