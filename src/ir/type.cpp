#include "ir/type.hpp"

namespace ringlet::ir {

Type common_type(const Type& a, const Type& b) {
  if (a.kind != b.kind || a.key != b.key || a.kind == Type::Kind::any) return Type::any();
  Type common = a.rank == Type::Rank::vacant ? b : a;
  common.is_optional = a.is_optional || b.is_optional;
  if (a.rank == Type::Rank::vacant || b.rank == Type::Rank::vacant) return common;
  if (a.dtype != b.dtype) return Type::any();
  if (a.rank != b.rank || a.shape.size() != b.shape.size()) {
    common.rank = Type::Rank::unknown;
    common.shape.clear();
  }
  for (size_t axis = 0; axis < common.shape.size(); ++axis) {
    if (a.shape[axis] != b.shape[axis]) common.shape[axis] = Extent::varying();
  }
  return common;
}

Type bind_varying(Type type, Extents& binds) {
  if (!type.is_plain()) return type;
  for (Extent& extent : type.shape) {
    if (extent == Extent::varying()) extent = binds.emplace_back(Extent::symbol());
  }
  return type;
}

std::string to_string(const Type& type, const SymbolNamer& namer) {
  if (type.kind == Type::Kind::any) return type.memory == Memory::device ? "device<any>" : "any";
  std::string text(names(type.dtype)[static_cast<size_t>(type.dtype)]);
  switch (type.rank) {
    case Type::Rank::vacant: text += "[none]"; break;
    case Type::Rank::known: text += to_string(type.shape, namer); break;
    case Type::Rank::unknown: text += "[*]"; break;
  }
  if (type.memory == Memory::device) text = "device<" + text + ">";
  if (type.key != DType::undefined) {
    text =
        "dict<" + std::string(names(type.key)[static_cast<size_t>(type.key)]) + ", " + text + ">";
  } else if (type.kind == Type::Kind::sequence) {
    text = "seq<" + text + ">";
  }
  return type.is_optional ? "opt<" + text + ">" : text;
}

}  // namespace ringlet::ir
