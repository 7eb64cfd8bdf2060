#include "gpu/kernels/fusion/step.hpp"

#include <algorithm>

#include "gpu/kernels/codegen/types.hpp"

namespace ringlet::gpu::kernels {
namespace {

bool is_short(int64_t number) { return number > INT32_MIN && number <= INT32_MAX; }

std::string number_text(int64_t number) {
  return is_short(number) ? fmt::format("(i64){}", number) : literal(DType::i64, number);
}

std::string term_text(ir::Term::Kind kind, const std::string& a, const std::string& b) {
  using enum ir::Term::Kind;
  switch (kind) {
    case floor_div: return fmt::format("floor_quotient({}, {})", a, b);
    case min: return fmt::format("smaller_i64({}, {})", a, b);
    case max: return fmt::format("larger_i64({}, {})", a, b);
    case broadcast: return fmt::format("unless_one({}, {})", a, b);
    default: return fmt::format("({} {} {})", a, kind == less ? "<" : "==", b);
  }
}

}  // namespace

// Sums and products are unsigned, since they may wrap.
std::string Step::spell(const ir::Extent& extent) {
  if (const ir::Term* term = extent.term()) {
    std::vector<std::string> arguments;
    for (const ir::Extent& argument : term->arguments) arguments.push_back(wide(argument));
    if (term->kind == ir::Term::Kind::select) {
      return fmt::format("{} != 0 ? {} : {}", arguments[0], arguments[1], arguments[2]);
    }
    std::string text = arguments[0];
    for (const auto& next : std::span(arguments).subspan(1)) {
      text = term_text(term->kind, text, next);
    }
    return text;
  }
  std::string text = number_text(extent.offset());
  for (const ir::Monomial& monomial : extent.monomials()) {
    text += " + (u64)" + number_text(monomial.coefficient);
    for (const auto& factor : monomial.factors) text += " * " + wide(ir::extent_of(factor));
  }
  return fmt::format("(i64)({})", text);
}

std::string Step::wide(const ir::Extent& extent) {
  if (extent.is_constant()) return number_text(extent.offset());
  if (extent.is_symbol()) {
    const auto [name, is_new] =
        symbols_.names.try_emplace(extent, fmt::format("p.symbol{}", symbols_.parameters.size()));
    if (is_new) symbols_.parameters.push_back(extent);
    return name->second;
  }
  if (const auto found = known_.find(extent); found != known_.end()) return found->second;
  const std::string value = spell(extent);
  std::string name = fmt::format("e{}", known_.size());
  extents_ += fmt::format("  const i64 {} = {};\n", name, value);
  return known_[extent] = std::move(name);
}

std::string Step::index(const ir::Extent& extent) {
  if (extent.is_constant() && is_short(extent.offset())) return std::to_string(extent.offset());
  return "(Index)" + wide(extent);
}

std::string Step::element_of(const Located& value, const Coordinates& at) {
  std::string offset = index(value.layout.offset);
  for (size_t axis = 0; axis < value.shape.size(); ++axis) {
    const std::string& coordinate = at[at.size() - value.shape.size() + axis];
    const ir::Extent stride = select(equal(value.shape[axis], 1), 0, value.layout.strides[axis]);
    if (coordinate == "0" || stride == 0) continue;
    offset += " + " + coordinate + (stride == 1 ? "" : " * " + index(stride));
  }
  return fmt::format("{}[{}]", value.pointer, offset);
}

std::string Step::read(const Located& value, const Coordinates& at) {
  reads.insert(value.storage);
  return element_of(value, at);
}

void Step::write(const Located& value, const Coordinates& at, std::string_view element) {
  writes.insert(value.storage);
  line("{} = {};", element_of(value, at), element);
}

void Step::add(std::string_view lines) {
  while (!lines.empty()) {
    std::string_view text = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(std::min(text.size() + 1, lines.size()));
    text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    if (text.starts_with('}')) --depth_;
    body_.append(2 * static_cast<size_t>(depth_), ' ').append(text) += '\n';
    if (text.ends_with('{')) ++depth_;
  }
}

Coordinates Step::unravel(std::string_view name, std::string_view position, const Box& box) {
  const auto is_long = [](const ir::Extent& extent) { return extent != 1; };
  const auto outermost = std::ranges::find_if(box.shape, is_long) - box.shape.begin();
  Coordinates at(box.shape.size());
  std::string rest(position);
  for (auto axis = std::ssize(at) - 1; axis >= 0; --axis) {
    const std::string start = index(box.starts[axis]);
    at[axis] = start;
    if (!is_long(box.shape[axis])) continue;
    std::string own = rest;
    if (axis > outermost) {
      const std::string extent = index(max(box.shape[axis], 1));
      own = fmt::format("(Index)((u32){} % (u32){})", rest, extent);
      line("const Index {}_over{} = (Index)((u32){} / (u32){});", name, axis, rest, extent);
      rest = fmt::format("{}_over{}", name, axis);
    }
    at[axis] = fmt::format("{}{}", name, axis);
    line("const Index {} = {}{};", at[axis], start == "0" ? "" : start + " + ", own);
  }
  return at;
}

void Step::for_each(const Box& box, const std::function<void(const Coordinates&)>& print) {
  line("NO_UNROLL for (Index i = THREAD; i < {}; i += THREADS) {{", index(product(box.shape)));
  print(unravel("at", "i", box));
  add("}");
}

std::string Step::function(std::string_view type, std::string_view name) const {
  return fmt::format("DEVICE {} {}(const Arguments p, const Scope s) {{\n{}{}}}\n", type, name,
                     extents_, body_);
}

}  // namespace ringlet::gpu::kernels
