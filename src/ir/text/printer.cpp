// Writes a function as text, a node to a line.
#include <unordered_map>

#include "ir/text/notation.hpp"
#include "ir/text/text.hpp"
#include "support/error.hpp"

namespace ringlet::ir {
namespace {

class Printer {
 public:
  explicit Printer(const PrintOptions& options)
      : options_(options), notation_(options.max_elements) {}

  std::string print(const Function& function) {
    write_region("function", function, "");
    return std::move(text_) + "\n";
  }

 private:
  // Writes nothing at all for an empty list.
  template <class Items, class Spell>
  void write_list(std::string_view open, const Items& items, std::string_view close,
                  const Spell& spell) {
    for (size_t i = 0; i < items.size(); ++i) {
      text_ += i == 0 ? open : ", ";
      text_ += spell(items[i]);
    }
    if (!items.empty()) text_ += close;
  }

  std::string define(const Value* value) {
    const size_t number = numbers_.try_emplace(value, numbers_.size()).first->second;
    const bool is_named = options_.origins && !value->name.empty();
    return fmt::format("%{}{}", number, is_named ? " " + spell_string(value->name) : "");
  }

  // A function that fails to verify is printed too, to see why.
  std::string use(const Value* value) const {
    const auto found = numbers_.find(value);
    return found == numbers_.end() ? "%undefined" : fmt::format("%{}", found->second);
  }

  void write_region(std::string_view keyword, const Region& region, const std::string& indent) {
    text_ += keyword;
    text_ += notation_.declare(region.binds);
    write_list("(", region.arguments(), ")", [&](const Value* argument) {
      return define(argument) + ": " + notation_.type(argument->type);
    });
    text_ += " {\n";
    for (const Node& node : region) write_node(node, indent + "  ");
    text_ += indent + "}";
  }

  void write_node(const Node& node, const std::string& indent) {
    text_ += indent;
    write_list("", node.results(), " = ", [&](const Value* result) { return define(result); });
    text_ += node.traits().name;
    text_ += notation_.declare(node.binds);
    write_list("(", node.operands(), ")", [&](const Value* operand) { return use(operand); });
    for (const std::string& attribute : notation_.attributes(node)) text_ += " " + attribute;
    if (const std::string types = notation_.result_types(node); !types.empty()) {
      text_ += " : " + types;
    }
    for (size_t i = 0; i < node.regions().size(); ++i) {
      text_ += ' ';
      write_region(region_keyword(node, i), node.region(i), indent);
    }
    if (options_.origins) {
      write_list(" @ ", node.origins, "", [](const auto& origin) { return spell_origin(*origin); });
    }
    text_ += '\n';
  }

  PrintOptions options_;
  Notation notation_;
  std::unordered_map<const Value*, size_t> numbers_;
  std::string text_;
};

}  // namespace

std::string print(const Function& function, const PrintOptions& options) {
  return Printer(options).print(function);
}

}  // namespace ringlet::ir
