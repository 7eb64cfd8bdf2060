#include "ir/primitives.hpp"

#include <array>

namespace ringlet::ir {
namespace {

struct FieldCollector {
  std::vector<Field> fields;

  template <class T>
  void operator()(std::string_view name, T& value) {
    if constexpr (std::is_enum_v<T>) {
      static_assert(sizeof(T) == 1);
      fields.push_back({name, Field::Enum{reinterpret_cast<uint8_t*>(&value), names(value)}});
    } else {
      fields.push_back({name, &value});
    }
  }
};

struct Row {
  Traits traits;
  Op (*make)();
};

template <class... Primitives>
constexpr auto make_table(const std::variant<Primitives...>* /*tag*/) {
  return std::array{Row{Primitives::traits, [] { return Op(Primitives{}); }}...};
}

constexpr auto table = make_table(static_cast<const Op*>(nullptr));

}  // namespace

std::span<const std::string_view> names(StringFunction) {
  static constexpr auto list =
      std::to_array<std::string_view>({"join", "lower", "upper", "count_pieces", "piece"});
  return list;
}

std::span<const std::string_view> names(PadMode) {
  static constexpr auto list =
      std::to_array<std::string_view>({"constant", "reflect", "edge", "wrap"});
  return list;
}

std::span<const std::string_view> names(Combine) {
  static constexpr auto list =
      std::to_array<std::string_view>({"replace", "add", "mul", "min", "max"});
  return list;
}

const Traits& traits_of(const Op& op) { return table[op.index()].traits; }

std::optional<Op> op_named(std::string_view name) {
  for (const Row& row : table) {
    if (row.traits.name == name) return row.make();
  }
  return {};
}

Formula* epilogue_of(Op& op) {
  return std::visit(
      [](auto& primitive) -> Formula* {
        if constexpr (requires { primitive.epilogue; }) return &primitive.epilogue;
        return nullptr;
      },
      op);
}

std::vector<Field> fields_of(Op& op) {
  FieldCollector collector;
  collector.fields.reserve(6);  // The most that any primitive has.
  std::visit([&](auto& primitive) { primitive.fields(collector); }, op);
  return std::move(collector.fields);
}

}  // namespace ringlet::ir
