// An encoded function is a table of terms, a table of origins, and then its region. Values are
// numbered in the order that they are defined, and terms and origins in the order that they are
// met.
#include "ir/text/encoding.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "ir/extent_algebra.hpp"

namespace ringlet::ir {
namespace {

// Far beyond the nesting that a model may have, and well within the stack.
constexpr int deepest_encoded_region = 10'000;

class Encoder {
 public:
  explicit Encoder(const WriteTensor& write_tensor) : write_tensor_(write_tensor) {}

  std::string encode(const Function& function) {
    number_of(Extent::varying().term());
    write(function);
    const std::string body = take();
    write_terms();
    out_.integer(std::ssize(origins_));
    out_.text(origin_table_.finish());
    out_.text(body);
    return take();
  }

 private:
  std::string take() { return std::exchange(out_, {}).finish(); }

  int64_t number_of(const Term* term) {
    const auto [entry, is_new] = term_numbers_.try_emplace(term, std::ssize(terms_));
    if (is_new) terms_.push_back(term);
    return entry->second;
  }

  // Zero stands for none.
  int64_t number_of(const Origin* origin) {
    if (origin == nullptr) return 0;
    if (const auto found = origins_.find(origin); found != origins_.end()) return found->second;
    const int64_t parent = number_of(origin->parent.get());
    origin_table_.text(origin->op_type);
    origin_table_.text(origin->name);
    origin_table_.integer(parent);
    origin_table_.text(origin->body);
    return origins_.emplace(origin, std::ssize(origins_) + 1).first->second;
  }

  // Oldest first, since age decides the canonical form, and puts arguments before their terms.
  void write_terms() {
    std::map<uint64_t, std::string> by_age;
    for (size_t number = 1; number < terms_.size(); ++number) {
      const Term& term = *terms_[number];
      out_.integer(number);
      out_.integer(static_cast<int64_t>(term.kind));
      write(term.arguments);
      out_.integer(term.range.low);
      out_.integer(term.range.high);
      out_.text(term.name);
      by_age[term.serial] = take();
    }
    out_.integer(std::ssize(by_age));
    for (const auto& [serial, record] : by_age) out_.text(record);
  }

  void write(const Region& region) {
    write(region.binds);
    define(region.arguments());
    out_.integer(std::distance(region.begin(), region.end()));
    for (const Node& node : region) write(node);
  }

  void write(const Node& node) {
    out_.text(node.traits().name);
    for (const Field& field : fields_of(node.op)) {
      std::visit([this](const auto& value) { write_field(value); }, field.value);
    }
    out_.integer(std::ssize(node.operands()));
    for (const Value* operand : node.operands()) out_.integer(values_.at(operand));
    write(node.binds);
    out_.integer(std::ssize(node.origins));
    for (const auto& origin : node.origins) out_.integer(number_of(origin.get()));
    out_.integer(std::ssize(node.regions()));
    for (const auto& region : node.regions()) write(*region);
    define(node.results());
  }

  void define(const Values& values) {
    out_.integer(std::ssize(values));
    for (const Value* value : values) {
      values_.emplace(value, std::ssize(values_));
      // A member that is added to Type stops this from compiling.
      const auto& [kind, dtype, shape, rank, is_optional, memory, key] = value->type;
      out_.integer(static_cast<int64_t>(kind));
      out_.integer(static_cast<int64_t>(dtype));
      write(shape);
      out_.integer(static_cast<int64_t>(rank));
      out_.integer(is_optional ? 1 : 0);
      out_.integer(static_cast<int64_t>(memory));
      out_.integer(static_cast<int64_t>(key));
      out_.text(value->name);
    }
  }

  void write(const Extent& extent) {
    out_.integer(extent.offset());
    out_.integer(std::ssize(extent.monomials()));
    for (const auto& [coefficient, factors] : extent.monomials()) {
      out_.integer(coefficient);
      out_.integer(std::ssize(factors));
      for (const auto& factor : factors) out_.integer(number_of(factor.get()));
    }
  }

  void write(const Extents& extents) {
    out_.integer(std::ssize(extents));
    for (const Extent& extent : extents) write(extent);
  }

  void write_field(const bool* value) { out_.integer(*value ? 1 : 0); }
  void write_field(const int64_t* value) { out_.integer(*value); }
  void write_field(const double* value) { out_.real(*value); }
  void write_field(Field::Enum choice) { out_.integer(*choice.value); }
  void write_field(const std::string* value) { out_.text(*value); }
  void write_field(const std::vector<std::string>* values) { out_.texts(*values); }
  void write_field(const Dims* values) { out_.integers(*values); }
  void write_field(const Extent* extent) { write(*extent); }
  void write_field(const Extents* extents) { write(*extents); }
  void write_field(const Tensor* tensor) { write_tensor_(out_, *tensor); }
  void write_field(const Formula* formula) {
    out_.integer(std::ssize(formula->code));
    for (const auto& [op, dtype, arguments, integer, real] : formula->code) {
      out_.integer(static_cast<int64_t>(op));
      out_.integer(static_cast<int64_t>(dtype));
      for (const int32_t argument : arguments) out_.integer(argument);
      out_.integer(integer);
      out_.real(real);
    }
  }

  const WriteTensor& write_tensor_;
  BinaryWriter out_;
  BinaryWriter origin_table_;
  std::vector<const Term*> terms_;
  std::unordered_map<const Term*, int64_t> term_numbers_;
  std::unordered_map<const Origin*, int64_t> origins_;
  std::unordered_map<const Value*, int64_t> values_;
};

class Decoder {
 public:
  explicit Decoder(const ReadTensor& read_tensor) : read_tensor_(read_tensor) {}

  std::unique_ptr<Function> decode(BinaryReader whole) {
    terms_.resize(whole.count() + 1);
    terms_[0] = only_factor(Extent::varying());
    for (size_t count = 1; count < terms_.size(); ++count) {
      in_ = BinaryReader(whole.text());
      read_term();
    }
    origins_.resize(whole.count() + 1);
    in_ = BinaryReader(whole.text());
    for (size_t number = 1; number < origins_.size(); ++number) {
      origins_[number] =
          std::make_shared<Origin>(Origin{std::string(in_.text()), std::string(in_.text()),
                                          origins_[in_.index(number)], std::string(in_.text())});
    }
    in_ = BinaryReader(whole.text());
    auto function = std::make_unique<Function>();
    read(*function, 0);
    return function;
  }

 private:
  static std::shared_ptr<const Term> only_factor(const Extent& extent) {
    BinaryReader::require(extent.term() != nullptr);
    return extent.monomials().front().factors.front();
  }

  void read_term() {
    std::shared_ptr<const Term>& term = terms_[in_.index(terms_.size())];
    const auto kind = static_cast<Term::Kind>(in_.index(names(Term::Kind{}).size()));
    const Extents arguments = read_extents();
    const Range range{in_.integer(), in_.integer()};
    const std::string_view name = in_.text();
    term = only_factor(kind == Term::Kind::symbol ? Extent::symbol(range, std::string(name))
                                                  : Algebra::opaque(kind, arguments, range));
  }

  void read(Region& region, int depth) {
    BinaryReader::require(depth < deepest_encoded_region);
    region.binds = read_extents();
    for (size_t left = in_.count(); left > 0; --left) define(region.add_argument(read_type()));
    for (size_t left = in_.count(); left > 0; --left) read_node(region, depth);
  }

  void read_node(Region& region, int depth) {
    std::optional<Op> op = op_named(in_.text());
    BinaryReader::require(op.has_value());
    for (const Field& field : fields_of(*op)) {
      std::visit([this](const auto& value) { read_field(value); }, field.value);
    }
    Values operands(in_.count());
    for (Value*& operand : operands) operand = values_[in_.index(values_.size())];
    Node& node = region.insert(*std::move(op), std::move(operands));
    node.binds = read_extents();
    node.origins.resize(in_.count());
    for (auto& origin : node.origins) origin = origins_[in_.index(origins_.size())];
    for (size_t left = in_.count(); left > 0; --left) read(node.add_region(), depth + 1);
    for (size_t left = in_.count(); left > 0; --left) define(node.add_result(read_type()));
  }

  Type read_type() {
    return {static_cast<Type::Kind>(in_.integer()),
            in_.dtype(),
            read_extents(),
            static_cast<Type::Rank>(in_.integer()),
            in_.flag(),
            static_cast<Memory>(in_.integer()),
            in_.dtype()};
  }

  void define(Value* value) {
    value->name = in_.text();
    values_.push_back(value);
  }

  Extent read_extent() {
    const int64_t offset = in_.integer();
    std::vector<Monomial> monomials(in_.count());
    if (monomials.empty()) return offset;
    for (auto& [coefficient, factors] : monomials) {
      coefficient = in_.integer();
      factors.resize(in_.count());
      for (auto& factor : factors) {
        factor = terms_[in_.index(terms_.size())];
        BinaryReader::require(factor != nullptr);
      }
    }
    return Algebra::shifted(Algebra::sum(std::move(monomials)), offset);
  }

  Extents read_extents() {
    Extents extents(in_.count());
    for (Extent& extent : extents) extent = read_extent();
    return extents;
  }

  void read_field(bool* value) { *value = in_.flag(); }
  void read_field(int64_t* value) { *value = in_.integer(); }
  void read_field(double* value) { *value = in_.real(); }
  void read_field(Field::Enum choice) { *choice.value = in_.index(choice.names.size()); }
  void read_field(std::string* value) { *value = in_.text(); }
  void read_field(std::vector<std::string>* values) { *values = in_.texts(); }
  void read_field(Dims* values) { *values = in_.integers(); }
  void read_field(Extent* extent) { *extent = read_extent(); }
  void read_field(Extents* extents) { *extents = read_extents(); }
  void read_field(Tensor* tensor) { *tensor = read_tensor_(in_); }
  void read_field(Formula* formula) {
    formula->code.resize(in_.count());
    for (auto& [op, dtype, arguments, integer, real] : formula->code) {
      op = static_cast<ScalarOp>(in_.index(names(ScalarOp{}).size()));
      dtype = in_.dtype();
      for (int32_t& argument : arguments) argument = in_.index(formula->code.size());
      integer = in_.integer();
      real = in_.real();
    }
  }

  const ReadTensor& read_tensor_;
  BinaryReader in_{""};
  std::vector<std::shared_ptr<const Term>> terms_;
  Origins origins_;
  Values values_;
};

}  // namespace

std::string encode(const Function& function, const WriteTensor& write_tensor) {
  return Encoder(write_tensor).encode(function);
}

std::unique_ptr<Function> decode(std::string_view bytes, const ReadTensor& read_tensor) {
  return Decoder(read_tensor).decode(BinaryReader(bytes));
}

}  // namespace ringlet::ir
