#include "api/adaptation.hpp"

#include <algorithm>
#include <charconv>
#include <set>

#include "onnx/import/callback.hpp"
#include "support/limits.hpp"

namespace ringlet {
namespace {

class OptionText {
 public:
  OptionText(std::string_view text, const char* form) : whole_(text), rest_(text), form_(form) {}

  bool at_end() const { return rest_.empty(); }
  bool accept(char token) {
    if (at_end() || rest_[0] != token) return false;
    rest_.remove_prefix(1);
    return true;
  }
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size())); }
  void require(bool holds) const {
    if (!holds) fail(ErrorKind::invalid_input, "{}, but is {}", form_, quote(whole_));
  }

  std::string name_until(std::string_view ends) {
    std::string name;
    for (skip_spaces(); !at_end() && ends.find(rest_[0]) == std::string_view::npos;) {
      if (accept('\\')) require(!at_end());
      name += rest_[0];
      rest_.remove_prefix(1);
    }
    require(!name.empty());
    return name;
  }

  onnx::Dimension dimension(bool may_be_named) {
    skip_spaces();
    if (accept('?')) return {};
    int64_t length = 0;
    const auto [stop, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), length);
    if (stop == rest_.data()) {
      require(may_be_named);
      return {.name = name_until(",]")};
    }
    const std::string_view digits(rest_.data(), stop);
    rest_.remove_prefix(digits.size());
    if (length == -1) return {};
    if (error != std::errc() || length < 1 || length > ir::longest_axis) {
      fail(ErrorKind::invalid_input, "an extent in option shapes must be from 1 to {}, but is {}",
           ir::longest_axis, digits);
    }
    return {length};
  }

 private:
  std::string_view whole_, rest_;
  const char* form_;
};

std::string escaped_name(std::string_view name) {
  std::string text;
  for (const char c : name) {
    // The first might be taken for the start of something else.
    if (text.empty() || c == '\\' || c == ',' || c == '=' || c == ']') text += '\\';
    text += c;
  }
  return text;
}

template <class Items, class Spell>
std::string with_commas(const Items& items, const Spell& spell) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ",") + spell(item);
  return text;
}

std::string spell_shapes(const onnx::InputShapes& shapes) {
  const auto spell_axis = [](const onnx::Dimension& axis) -> std::string {
    if (axis.value) return std::to_string(*axis.value);
    return axis.name.empty() ? "?" : escaped_name(axis.name);
  };
  return with_commas(shapes, [&](const auto& entry) {
    return fmt::format("{}=[{}]", escaped_name(entry.first), with_commas(entry.second, spell_axis));
  });
}

}  // namespace

std::vector<std::string> parse_outputs(std::string_view text) {
  OptionText in(text, "option outputs must be names with commas between them");
  std::vector<std::string> names;
  std::set<std::string> met;
  while (!in.at_end()) {
    in.require(names.empty() || in.accept(','));
    if (!met.insert(names.emplace_back(in.name_until(","))).second) {
      fail(ErrorKind::invalid_input, "option outputs names {} twice", quote(names.back()));
    }
  }
  return names;
}

onnx::InputShapes parse_shapes(std::string_view text) {
  OptionText in(text, "option shapes must look like x=[batch,3,?,224],mask=1x128");
  onnx::InputShapes shapes;
  while (!in.at_end()) {
    in.require(shapes.empty() || in.accept(','));
    const auto [entry, is_new] = shapes.try_emplace(in.name_until("="));
    auto& [name, shape] = *entry;
    if (!is_new) fail(ErrorKind::invalid_input, "option shapes names {} twice", quote(name));
    in.require(in.accept('='));
    const bool is_bracketed = in.accept('[');
    if (is_bracketed && in.accept(']')) continue;
    do {
      shape.push_back(in.dimension(is_bracketed));
    } while (in.accept(is_bracketed ? ',' : 'x'));
    in.require(!is_bracketed || in.accept(']'));
    if (std::ssize(shape) > limits::rank) {
      fail(ErrorKind::invalid_input, "option shapes gives {} rank {}, but the limit is {}",
           quote(name), shape.size(), limits::rank);
    }
  }
  return shapes;
}

std::string key_of(const onnx::Adaptation& adaptation) {
  if (!adaptation.edits()) return {};
  std::vector<Section> sections;
  add_sections(sections, adaptation);
  std::set<std::string> parts;  // The order in which operators were added means nothing.
  for (const Section& each : sections)
    parts.insert(std::string(each.tag).append(each.content.view));
  for (const auto& callback : adaptation.callbacks) {
    parts.insert(quote(callback->domain) + quote(callback->op_type) + callback->rule.text());
  }
  std::string all;
  for (const std::string& part : parts) all += fmt::format("{}:{}", part.size(), part);
  const auto [low, high] = hash_of(all);
  return fmt::format(" adaptation={:016x}{:016x}", high, low);
}

void add_sections(std::vector<Section>& sections, const onnx::Adaptation& adaptation) {
  const auto add = [&](std::string_view kind, std::string content) {
    if (!content.empty()) sections.push_back({kind, Bytes::of(std::move(content)), true});
  };
  add(tag::outputs, with_commas(adaptation.outputs, escaped_name));
  add(tag::shapes, spell_shapes(adaptation.shapes));
  for (const std::string& function : adaptation.functions) add(tag::function, function);
}

void adopt_sections(const Container& file, onnx::Adaptation& adaptation, ThreadPool& threads) {
  const auto contents = [&](std::string_view kind) {
    const std::vector<size_t> numbers = file.find(kind);
    file.check(numbers, threads);
    std::vector<std::string> texts;
    for (const size_t number : numbers) texts.emplace_back(file.sections()[number].content.view);
    return texts;
  };
  onnx::Adaptation saved;
  try {
    for (const std::string& text : contents(tag::outputs)) saved.outputs = parse_outputs(text);
    for (const std::string& text : contents(tag::shapes)) saved.shapes = parse_shapes(text);
    saved.functions = contents(tag::function);
    for (const std::string& function : saved.functions) onnx::read_function(function);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid_input) throw;
    file.fail_as_damaged(error.what());
  }
  if (!adaptation.outputs.empty()) saved.outputs = adaptation.outputs;
  for (const auto& [name, shape] : adaptation.shapes) saved.shapes[name] = shape;
  for (const std::string& function : adaptation.functions) saved.add_function(function);
  for (const auto& callback : adaptation.callbacks) saved.add_callback(callback);
  adaptation = std::move(saved);
}

}  // namespace ringlet
