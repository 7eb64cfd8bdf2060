// Reads a function from text.
#include <algorithm>
#include <unordered_map>

#include "ir/text/formula_text.hpp"
#include "ir/text/notation.hpp"
#include "ir/text/text.hpp"
#include "ir/type_rules.hpp"
#include "ir/verifier.hpp"

namespace ringlet::ir {
namespace {

// What $0, $1 and so on stand for in the node's formula. In an epilogue, $0 is the sum.
std::vector<DType> formula_operands(Node& node, std::string_view field) {
  std::vector<DType> dtypes;
  for (const Value* operand : node.operands()) dtypes.push_back(operand->dtype());
  if (node.traits().has(Traits::contraction) && dtypes.size() >= 2) {
    dtypes.erase(dtypes.begin() + 1);
    dtypes[0] = sum_dtype(dtypes[0]);
  }
  if (node.is<Attention>() && dtypes.size() >= 3)
    dtypes.erase(dtypes.begin() + 1, dtypes.begin() + 3);
  // What has been blended has the weights' type.
  if (node.is<SeparableResample>() && field == "after" && dtypes.size() >= 3) return {dtypes[2]};
  return dtypes;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : scanner_(text), extents_(scanner_) {}

  std::unique_ptr<Function> parse() {
    auto function = std::make_unique<Function>();
    scanner_.expect("function");
    read_region(*function);
    if (!scanner_.at_end()) scanner_.fail("expected the end of the text");
    return function;
  }

 private:
  struct Definition {
    std::string_view identifier;
    std::string onnx_name;
  };

  // Structure -----------------------------------------------------------------------------------

  Region* read_region(Region& region) {
    const size_t outer_count = scope_.size();
    region.binds = extents_.declarations();
    if (scanner_.accept("(")) {
      scanner_.list_until(")", [&] {
        const Definition definition = read_definition();
        scanner_.expect(":");
        define(definition, region.add_argument(read_type()));
      });
    }
    scanner_.expect("{");
    while (!scanner_.accept("}")) read_node(region);
    for (; scope_.size() > outer_count; scope_.pop_back()) values_.erase(scope_.back());
    return &region;
  }

  void read_node(Region& region) {
    std::vector<Definition> definitions;
    if (scanner_.peek() == '%') {
      scanner_.list_until("=", [&] { definitions.push_back(read_definition()); });
    }
    Node& node = region.insert(read_primitive(), {});
    const Scanner start = scanner_;
    node.binds = extents_.declarations();
    node.set_operands(read_operands());
    const bool has_shape = read_attributes(node);
    if (scanner_.accept(":")) {
      read_result_types(node, has_shape);
    } else if (!node.traits().has(Traits::declares_type)) {
      infer_result_types(node, start);
    }
    if (node.result_count() != definitions.size()) {
      start.fail(fmt::format("{} names for {} results", definitions.size(), node.result_count()));
    }
    while (scanner_.accept(region_keyword(node, node.regions().size()))) {
      scanner_.nested([&] { return read_region(node.add_region()); });
    }
    read_origins(node, start.line());
    for (size_t i = 0; i < definitions.size(); ++i) define(definitions[i], node.result(i));
  }

  Op read_primitive() {
    if (scanner_.at_end()) scanner_.fail("expected `}`");
    const std::string_view name = scanner_.word();
    std::optional<Op> op = op_named(name);
    if (!op) scanner_.fail(fmt::format("`{}` is not a primitive", name));
    return *std::move(op);
  }

  Definition read_definition() {
    scanner_.expect("%");
    const std::string_view identifier = scanner_.word();
    return {identifier, scanner_.peek() == '"' ? scanner_.string() : ""};
  }

  void define(const Definition& definition, Value* value) {
    if (!values_.emplace(definition.identifier, value).second) {
      scanner_.fail(fmt::format("`%{}` is defined twice", definition.identifier));
    }
    scope_.push_back(definition.identifier);
    value->name = definition.onnx_name;
  }

  Values read_operands() {
    Values operands;
    if (!scanner_.accept("(")) return operands;
    scanner_.list_until(")", [&] {
      scanner_.expect("%");
      const std::string_view name = scanner_.word();
      if (!values_.contains(name)) scanner_.fail(fmt::format("`%{}` is not defined", name));
      operands.push_back(values_[name]);
    });
    return operands;
  }

  // Types ---------------------------------------------------------------------------------------

  void read_result_types(Node& node, bool has_shape) {
    do {
      node.add_result(read_type());
    } while (scanner_.accept(","));
    Extents* shape = shape_attribute(node.op);
    if (shape != nullptr && !has_shape) *shape = node.result()->shape();
  }

  static void infer_result_types(Node& node, const Scanner& start) {
    try {
      for (Type& type : infer_types(node)) node.add_result(std::move(type));
    } catch (const Error& error) {
      start.fail(error.what());
    }
  }

  Type read_type() {
    if (scanner_.accept("any")) return Type::any();
    int open_count = 0;
    const auto opens = [&](std::string_view word) {
      if (!scanner_.accept(word)) return false;
      scanner_.expect("<");
      ++open_count;
      return true;
    };
    Type type;
    type.is_optional = opens("opt");
    if (opens("seq")) type.kind = Type::Kind::sequence;
    if (opens("dict")) {
      type.kind = Type::Kind::sequence;
      type.key = scanner_.dtype();
      scanner_.expect(",");
    }
    if (opens("device")) type.memory = Memory::device;
    if (type.memory == Memory::device && open_count == 1 && scanner_.accept("any")) {
      scanner_.expect(">");
      type = Type::any();
      type.memory = Memory::device;
      return type;
    }
    type.dtype = scanner_.dtype();
    scanner_.expect("[");
    if (scanner_.accept("*")) {
      type.rank = Type::Rank::unknown;
    } else if (scanner_.accept("none")) {
      type.rank = Type::Rank::vacant;
    }
    if (type.rank == Type::Rank::known) {
      type.shape = extents_.extents_until("]");
    } else {
      scanner_.expect("]");
    }
    for (; open_count > 0; --open_count) scanner_.expect(">");
    return type;
  }

  // Attributes ----------------------------------------------------------------------------------

  // Says whether `shape` was among them.
  bool read_attributes(Node& node) {
    const std::vector<Field> fields = fields_of(node.op);
    bool has_shape = false;
    while (scanner_.at_word_before('=')) {
      const std::string_view name = scanner_.word();
      const auto field = std::ranges::find(fields, name, &Field::name);
      if (field == fields.end()) {
        scanner_.fail(fmt::format("{} has no attribute `{}`", node.traits().name, name));
      }
      scanner_.expect("=");
      const auto read_value = [&]<class Pointer>(Pointer value) {
        if constexpr (std::is_same_v<Pointer, Formula*>) {
          *value = read_formula(scanner_, formula_operands(node, name));
        } else {
          read(value);
        }
      };
      std::visit(read_value, field->value);
      has_shape = has_shape || name == "shape";
    }
    return has_shape;
  }

  void read(bool* value) { scanner_.convert(scanner_.numeral(), DType::boolean, value); }
  void read(int64_t* value) { *value = scanner_.integer(); }
  void read(double* value) { scanner_.convert(scanner_.numeral(), DType::f64, value); }
  void read(std::string* value) { *value = scanner_.string(); }
  void read(Extent* value) { *value = extents_.extent(); }

  void read(Field::Enum choice) {
    const std::optional<size_t> index = scanner_.accept_one_of(choice.names);
    if (!index) scanner_.fail(fmt::format("expected a word such as `{}`", choice.names[1]));
    *choice.value = static_cast<uint8_t>(*index);
  }

  template <class T>
  void read(std::vector<T>* list) {
    list->clear();
    scanner_.expect("[");
    scanner_.list_until("]", [&] { read(&list->emplace_back()); });
  }

  void read(Tensor* tensor) {
    const DType dtype = scanner_.dtype();
    Dims shape;
    read(&shape);
    if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; })) {
      scanner_.fail("an extent is negative");
    }
    scanner_.expect("{");
    const Tensor elements = dtype == DType::string ? read_strings() : read_numbers(dtype);
    if (elements.size() == element_count(shape)) {
      *tensor = elements.reshaped(shape);
    } else if (elements.size() == 1) {
      *tensor = elements.reshaped({}).broadcast_to(shape).clone();
    } else {
      scanner_.fail(fmt::format("{} elements for {}", elements.size(), ringlet::to_string(shape)));
    }
  }

  Tensor read_strings() {
    std::vector<std::string> texts;
    scanner_.list_until("}", [&] { texts.push_back(scanner_.string()); });
    const int64_t count = std::ssize(texts);
    return Tensor::of_strings({count}, std::move(texts));
  }

  Tensor read_numbers(DType dtype) {
    const DType component = component_of(dtype);
    std::vector<std::byte> bytes;
    const auto read_component = [&] {
      bytes.resize(bytes.size() + size_of(component));
      scanner_.convert(scanner_.numeral(), component,
                       std::to_address(bytes.end()) - size_of(component));
    };
    int64_t count = 0;
    scanner_.list_until("}", [&] {
      read_component();
      if (component != dtype) read_component();
      ++count;
    });
    return Tensor{dtype, {count}, {1}, bytes.data()}.clone();
  }

  // Origins -------------------------------------------------------------------------------------

  void read_origins(Node& node, int line) {
    if (scanner_.accept("@")) {
      do {
        node.origins.push_back(read_origin());
      } while (scanner_.accept(","));
    } else if (!node.is<Yield>() || node.parent().owner() != nullptr) {
      node.origins = {intern({std::string(node.traits().name), fmt::format("line {}", line)})};
    }
  }

  std::shared_ptr<const Origin> read_origin() {
    Origin origin{read_word_or_string(), scanner_.string()};
    if (scanner_.accept("in")) {
      origin.body = read_word_or_string();
      scanner_.expect("of");
      origin.parent = scanner_.nested([&] { return read_origin(); });
    }
    return intern(std::move(origin));
  }

  std::string read_word_or_string() {
    return scanner_.peek() == '"' ? scanner_.string() : std::string(scanner_.word());
  }

  // An origin is known by its address, so each spelling must give one object.
  std::shared_ptr<const Origin> intern(Origin origin) {
    std::shared_ptr<const Origin>& known = origins_[spell_origin(origin)];
    if (!known) known = std::make_shared<const Origin>(std::move(origin));
    return known;
  }

  Scanner scanner_;
  ExtentReader extents_;
  std::unordered_map<std::string_view, Value*> values_;
  std::vector<std::string_view> scope_;  // The keys of `values_`, in order of definition.
  std::unordered_map<std::string, std::shared_ptr<const Origin>> origins_;
};

}  // namespace

std::unique_ptr<Function> parse(std::string_view text) {
  std::unique_ptr<Function> function = Parser(text).parse();
  verify(*function);
  return function;
}

}  // namespace ringlet::ir
