#include "ir/primitives.hpp"

#include <array>

#include "support/error.hpp"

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
      std::to_array<std::string_view>({"join", "lower", "upper", "spell", "match", "rank"});
  return list;
}

std::span<const std::string_view> names(TokenRule) {
  static constexpr auto list = std::to_array<std::string_view>(
      {"spaces", "delimiter", "characters", "separators", "matches"});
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

std::span<const std::string_view> names(Interpolation) {
  static constexpr auto list = std::to_array<std::string_view>({"linear", "nearest", "cubic"});
  return list;
}

std::span<const std::string_view> names(Surround) {
  static constexpr auto list = std::to_array<std::string_view>({"zeros", "border", "reflection"});
  return list;
}

std::span<const std::string_view> names(Ruler) {
  static constexpr auto list = std::to_array<std::string_view>({"pixels", "edges", "centres"});
  return list;
}

void require_room_in_cache(int64_t start, int64_t count, int64_t length) {
  if (start >= 0 && start <= length - count) return;
  fail(ErrorKind::run_error, "cannot write {} positions from {} on in a KV cache with room for {}",
       count, start, length);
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

void for_each_extent(Op& op, const std::function<void(Extent&)>& visit) {
  for (const Field& field : fields_of(op)) {
    if (Extent* const* extent = std::get_if<Extent*>(&field.value)) visit(**extent);
    if (Extents* const* extents = std::get_if<Extents*>(&field.value)) {
      for (Extent& extent : **extents) visit(extent);
    }
  }
}

}  // namespace ringlet::ir
