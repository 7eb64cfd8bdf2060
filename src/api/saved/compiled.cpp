#include "api/saved/compiled.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "api/saved/constants.hpp"
#include "api/saved/seal.hpp"
#include "ir/text/encoding.hpp"

namespace ringlet {
namespace {

// A constant of less than a page lies among the code, and is copied from there.
constexpr size_t min_section_bytes = 4096;

// Descriptions ------------------------------------------------------------------------------------

void write_ports(BinaryWriter& out, const std::vector<Port>& ports) {
  out.integer(std::ssize(ports));
  for (const auto& [name, type, has_default, is_unneeded] : ports) {
    const auto& [kind, is_optional, dtype, shape, key] = type;
    out.text(name);
    out.integer(has_default ? 1 : 0);
    out.integer(is_unneeded ? 1 : 0);
    out.integer(static_cast<int64_t>(kind));
    out.integer(is_optional ? 1 : 0);
    out.integer(static_cast<int64_t>(dtype));
    out.integer(static_cast<int64_t>(key));
    out.integer(shape ? 1 : 0);
    if (!shape) continue;
    out.integer(std::ssize(*shape));
    for (const onnx::Dimension& dimension : *shape) {
      out.text(dimension.name);
      out.integer(dimension.value ? 1 : 0);
      if (dimension.value) out.integer(*dimension.value);
    }
  }
}

std::vector<Port> read_ports(BinaryReader& in) {
  std::vector<Port> ports(in.count());
  for (auto& [name, type, has_default, is_unneeded] : ports) {
    name = in.text();
    has_default = in.flag();
    is_unneeded = in.flag();
    type = {
        static_cast<onnx::DeclaredType::Kind>(in.integer()), in.flag(), in.dtype(), {}, in.dtype()};
    if (!in.flag()) continue;
    for (onnx::Dimension& dimension : type.shape.emplace(in.count())) {
      dimension.name = in.text();
      if (in.flag()) dimension.value = in.integer();
    }
  }
  return ports;
}

void write_description(BinaryWriter& out, const Description& description) {
  const auto& [inputs, outputs, metadata, warnings, placeholder_flags] = description;
  write_ports(out, inputs);
  write_ports(out, outputs);
  out.texts(warnings);
  out.integers(placeholder_flags);
  out.integer(std::ssize(metadata));
  for (const auto& [key, value] : metadata) {
    out.text(key);
    out.text(value);
  }
}

Description read_description(BinaryReader& in) {
  Description description{.inputs = read_ports(in), .outputs = read_ports(in)};
  description.warnings = in.texts();
  description.placeholder_flags = in.integers();
  description.metadata.resize(in.count());
  for (auto& [key, value] : description.metadata) {
    key = in.text();
    value = in.text();
  }
  return description;
}

// Constants ---------------------------------------------------------------------------------------

bool needs_section(const Tensor& tensor) {
  return tensor.dtype != DType::string &&
         Bytes::spanned_by(tensor).view.size() >= min_section_bytes;
}

class ConstantWriter {
 public:
  ConstantWriter(std::vector<Section>& sections, ir::Function& function) : sections_(sections) {
    for (size_t number = 0; number < sections.size(); ++number) note(number);
    for (Bytes& block : constant_blocks(function, needs_section)) {
      if (section_holding(block)) continue;
      sections.push_back({tag::constant, std::move(block)});
      note(sections.size() - 1);
    }
  }

  // Adds the section that the constant lies in, if any, to `used`.
  void write(BinaryWriter& out, const Tensor& tensor, std::set<size_t>& used) const {
    out.integer(static_cast<int64_t>(tensor.dtype));
    out.integers(tensor.shape);
    if (tensor.dtype == DType::string) {
      const Tensor dense = tensor.dense();
      const std::span elements(dense.as<std::string_view>(), dense.size());
      return out.texts({elements.begin(), elements.end()});
    }
    out.integers(tensor.strides);
    Bytes home = Bytes::spanned_by(tensor);
    out.integer(needs_section(tensor) ? 1 : 0);
    if (needs_section(tensor)) {
      const size_t number = section_holding(home).value();
      home = sections_[number].content;
      out.integer(number);
      used.insert(number);
    } else {
      out.text(home.view);
    }
    out.integer(tensor.as<char>() - home.view.data());
  }

 private:
  // Keeps only sections that lie within no other, so that their ends rise as their starts do.
  void note(size_t number) {
    const Bytes& block = sections_[number].content;
    if (section_holding(block)) return;
    auto next = by_start_.lower_bound(block.view.data());
    while (next != by_start_.end() && end_of(sections_[next->second].content) <= end_of(block)) {
      next = by_start_.erase(next);
    }
    by_start_.emplace(block.view.data(), number);
  }

  std::optional<size_t> section_holding(const Bytes& block) const {
    const auto after = by_start_.upper_bound(block.view.data());
    if (after == by_start_.begin()) return {};
    const size_t number = std::prev(after)->second;
    if (end_of(sections_[number].content) < end_of(block)) return {};
    return number;
  }

  const std::vector<Section>& sections_;
  std::map<const char*, size_t> by_start_;
};

// Whether every element is within `size` bytes, if the first is at `offset`.
bool lies_within(const Tensor& tensor, size_t offset, size_t size) {
  __extension__ using Wide = __int128;
  if (tensor.strides.size() != tensor.shape.size()) return false;
  if (tensor.size() == 0) return true;
  const int64_t width = size_of(tensor.dtype);
  Wide begin = offset;
  Wide end = begin + width;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const Wide reach = Wide{tensor.shape[axis] - 1} * tensor.strides[axis];
    if (reach < -Wide{size} || reach > Wide{size}) return false;
    (reach < 0 ? begin : end) += reach * width;
  }
  return begin >= 0 && end <= Wide{size};
}

// Adds the section that the constant lies in, if any, to `used`.
Tensor read_constant(BinaryReader& in, const Container& file, std::set<size_t>& used) {
  Tensor tensor{in.dtype(), in.integers()};
  if (tensor.dtype == DType::string) {
    std::vector<std::string> elements = in.texts();
    BinaryReader::require(std::ssize(elements) == tensor.size());
    return Tensor::of_strings(tensor.shape, std::move(elements));
  }
  tensor.strides = in.integers();
  Bytes home;
  if (in.flag()) {
    const size_t number = in.index(file.sections().size());
    used.insert(number);
    home = file.sections()[number].content;
  } else {
    home = Bytes::copy_of(in.text());
  }
  const size_t offset = in.index(home.view.size() + 1);
  BinaryReader::require(lies_within(tensor, offset, home.view.size()));
  tensor.data = reinterpret_cast<std::byte*>(const_cast<char*>(home.view.data())) + offset;
  tensor.owner = home.owner;
  return tensor;
}

// What a seal vouches for needs no other check.
Compiled read_code(const Container& file, size_t number, const std::set<size_t>& sealed,
                   ThreadPool& threads) {
  if (!sealed.contains(number)) file.check({&number, 1}, threads);
  BinaryReader in(file.sections()[number].content.view);
  std::set<size_t> used;
  Compiled compiled{read_description(in), ir::decode(in.text(), [&](BinaryReader& tensor) {
                      return read_constant(tensor, file, used);
                    })};
  std::vector<size_t> unsealed;
  std::ranges::set_difference(used, sealed, std::back_inserter(unsealed));
  file.check(unsealed, threads);
  return compiled;
}

}  // namespace

void add_compiled(std::vector<Section>& sections, const std::string& key, const Compiled& compiled,
                  ThreadPool& threads) {
  const ConstantWriter constants(sections, *compiled.function);
  BinaryWriter out;
  std::set<size_t> used{sections.size(), sections.size() + 1};
  write_description(out, compiled.description);
  out.text(ir::encode(*compiled.function, [&](BinaryWriter& to, const Tensor& tensor) {
    constants.write(to, tensor, used);
  }));
  sections.push_back({tag::key, Bytes::of(key)});
  sections.push_back({tag::code, Bytes::of(out.finish())});
  if (sections.front().tag == tag::model) used.insert(0);  // It ties the code to its source.
  sections.push_back(seal_sections(sections, used, threads));
}

std::optional<Compiled> read_compiled(const Container& file, std::string_view key, bool is_trusted,
                                      ThreadPool& threads) {
  const std::vector<Section>& sections = file.sections();
  const auto has = [&](size_t number, std::string_view tag) {
    return number < sections.size() && sections[number].tag == tag;
  };
  const std::vector<size_t> keys = file.find(tag::key);
  file.check(keys, threads);
  for (const size_t number : keys) {
    if (sections[number].content.view != key) continue;
    if (!has(number + 1, tag::code)) file.fail_as_damaged("a key has no code after it");
    if (is_trusted) return read_code(file, number + 1, {}, threads);
    if (!has(number + 2, tag::seal)) return {};
    const std::set<size_t> sealed = sealed_sections(sections, sections[number + 2], threads);
    if (!sealed.contains(number) || !sealed.contains(number + 1)) return {};
    return read_code(file, number + 1, sealed, threads);
  }
  return {};
}

}  // namespace ringlet
