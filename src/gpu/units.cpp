#include "gpu/units.hpp"

#include <algorithm>
#include <cctype>
#include <set>

#include <fmt/format.h>

namespace ringlet::gpu {
namespace {

using Names = std::set<std::string_view>;

bool is_in_name(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

std::string_view first_name(std::string_view text) {
  return {text.begin(), std::ranges::find_if_not(text, is_in_name)};
}

// What a source defines outside its functions.
struct Definitions {
  Names macros, others;

  explicit Definitions(std::string_view text) {
    constexpr std::string_view define = "#define ";
    for (bool is_directive = false; !text.empty();) {
      const std::string_view line = text.substr(0, text.find('\n'));
      text.remove_prefix(std::min(line.size() + 1, text.size()));
      if (line.starts_with(define)) macros.insert(first_name(line.substr(define.size())));
      is_directive |= line.starts_with('#');
      if (!is_directive) read_code(line);
      is_directive &= line.ends_with('\\');
    }
    for (const std::string_view macro : macros) others.erase(macro);
  }

 private:
  // In C, a declared name is outside all brackets, and no other name follows it.
  void read_code(std::string_view line) {
    while (!line.empty()) {
      const std::string_view name = first_name(line);
      if (name.empty()) {
        depth_ += static_cast<int>(line[0] == '(' || line[0] == '{' || line[0] == '[');
        depth_ -= static_cast<int>(line[0] == ')' || line[0] == '}' || line[0] == ']');
      }
      line.remove_prefix(std::max<size_t>(name.size(), 1));
      if (depth_ == 0 && !name.empty() && std::isalpha(static_cast<unsigned char>(name[0])) != 0 &&
          (line.find_first_of("(;[") == 0 || line.starts_with(" = "))) {
        others.insert(name);
      }
    }
  }

  int depth_ = 0;
};

// C has no namespaces, so there each name gets the number that the kernel does.
std::string scoped_in_c(const Source& source, size_t place) {
  const Definitions names(source.text);
  std::string text;
  for (const std::string_view name : names.others) {
    text += fmt::format("#define {0} {0}_{1}\n", name, place);
  }
  text += source.text + '\n';
  for (const Names* list : {&names.macros, &names.others}) {
    for (const std::string_view name : *list) text += fmt::format("#undef {}\n", name);
  }
  return text;
}

std::string scoped_in_cpp(const std::string& name, const std::string& symbol,
                          const std::string& code) {
  std::string text = fmt::format(
      "namespace in_{1} {{\n#define {0} {1}\n{2}\n}}  // namespace in_{1}\n#undef {0}\n", name,
      symbol, code);
  const Definitions names(code);
  for (const std::string_view macro : names.macros) text += fmt::format("#undef {}\n", macro);
  return text;
}

}  // namespace

Source unit_of(Dialect dialect, std::span<const Source* const> sources) {
  Source unit{sources.front()->name};
  for (size_t place = 0; place < sources.size(); ++place) {
    const Source& source = *sources[place];
    const std::string symbol = symbol_in_unit(source, place);
    unit.text += dialect == Dialect::opencl ? scoped_in_c(source, place)
                                            : scoped_in_cpp(source.name, symbol, source.text);
    if (dialect == Dialect::cuda && source.takes_table) {
      unit.text +=
          scoped_in_cpp(source.name, table_symbol(symbol), "#define FROM_TABLE\n" + source.text);
    }
  }
  return unit;
}

std::string symbol_in_unit(const Source& source, size_t place) {
  return fmt::format("{}_{}", source.name, place);
}

std::string table_symbol(const std::string& symbol) { return symbol + "_from_table"; }

}  // namespace ringlet::gpu
