#include "ir/verifier.hpp"

#include <algorithm>
#include <unordered_set>

#include "ir/type_rules.hpp"
#include "support/error.hpp"

namespace ringlet::ir {
namespace {

template <class... Args>
void require(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) fail(ErrorKind::internal, format, std::forward<Args>(args)...);
}

// Whether a value of one type may be received as the other. A plain tensor stays plain, while a
// receiver of anything else may know less about its elements.
bool fits(const Type& given, const Type& received) {
  if (given.is_plain() != received.is_plain() || given.memory != received.memory) return false;
  if (received.kind == Type::Kind::any) return true;
  if (given.kind != received.kind || (given.is_optional && !received.is_optional)) return false;
  if (given.rank == Type::Rank::vacant) return true;
  if (given.dtype != received.dtype && received.dtype != DType::undefined) return false;
  if (received.rank == Type::Rank::unknown) return true;
  return given.rank == received.rank &&
         std::ranges::equal(given.shape, received.shape, may_be_equal);
}

void require_fit(const Type& given, const Type& received, std::string_view role, size_t index) {
  if (fits(given, received)) return;
  fail(ErrorKind::internal, "{} {} is {}, but is declared {}", role, index, to_string(given),
       to_string(received));
}

void require_counts(const Node& node, size_t operands, size_t results) {
  require(node.operands().size() == operands && node.result_count() == results,
          "it must have {} operands and {} results", operands, results);
}

// The one region of a fusion is like a branch that is always taken.
void check_branches(const Node& node) {
  require(node.operands().empty(), "it takes no operands");
  for (const auto& branch : node.regions()) {
    const Values& yielded = branch->yield().operands();
    require(branch->arguments().empty(), "a branch takes no arguments");
    require(yielded.size() == node.result_count(), "a branch yields {} values for {} results",
            yielded.size(), node.result_count());
    for (size_t i = 0; i < yielded.size(); ++i) {
      require_fit(yielded[i]->type, node.result(i)->type, "yielded value", i);
    }
  }
}

void check_loop(const Node& node) {
  const Values carried = node.region().arguments();
  const Values& yielded = node.region().yield().operands();
  require(carried.size() == node.operands().size(), "the body takes {} values for {} operands",
          carried.size(), node.operands().size());
  require(yielded.size() == node.result_count() && yielded.size() >= carried.size(),
          "the body yields {} values for {} carried values and {} results", yielded.size(),
          carried.size(), node.result_count());
  for (size_t i = 0; i < carried.size(); ++i) {
    require_fit(node.operand(i)->type, carried[i]->type, "initial value", i);
    require_fit(yielded[i]->type, carried[i]->type, "yielded value", i);
    require_fit(carried[i]->type, node.result(i)->type, "result", i);
  }
  for (size_t i = carried.size(); i < yielded.size(); ++i) {
    Type stacked = yielded[i]->type;
    if (stacked.is_plain()) stacked.shape.insert(stacked.shape.begin(), node.binds.front());
    require_fit(stacked, node.result(i)->type, "result", i);
  }
}

void check_inferred_types(const Node& node) {
  std::vector<Type> types = infer_types(node);
  require(types.size() == node.result_count(), "it must have {} results", types.size());
  for (size_t i = 0; i < types.size(); ++i) {
    if (!node.is<Move>()) types[i].memory = node.result(i)->type.memory;
    require_fit(types[i], node.result(i)->type, "result", i);
  }
}

// A node works in one memory, unless it is there to join the two.
void check_memory(const Node& node) {
  if (node.is<Move>()) {
    require(node.operand(0)->type.memory != node.result()->type.memory, "it moves nothing");
  } else if (node.is<ToHost>() || node.is<FromScalars>()) {
    const Value* value = node.is<ToHost>() ? node.operand(0) : node.result();
    require(value->type.memory == Memory::host, "its tensor must be on the host");
  } else if (node.is<WriteCache>()) {
    require(node.operand(2)->type.memory == Memory::host, "its starts must be on the host");
    for (const Value* value : std::span(node.operands()).first(2)) {
      require(value->type.memory == node.result()->type.memory, "it mixes host and device memory");
    }
  } else if (node.regions().empty() && !node.is<Deferred>() && node.result_count() > 0) {
    for (const Values& values : {node.operands(), node.results()}) {
      for (const Value* value : values) {
        require(value->type.memory == node.result()->type.memory,
                "it mixes host and device memory");
      }
    }
  }
}

void check_types(const Node& node) {
  if (node.is<If>() || node.is<Fusion>()) {
    check_branches(node);
  } else if (node.is<Loop>()) {
    check_loop(node);
  } else if (const auto* deferred = node.as<Deferred>()) {
    require(deferred->on.size() == node.operands().size(), "`on` needs an entry for each operand");
  } else if (node.is<SequenceAt>() || node.is<SequenceJoin>()) {
    require_counts(node, 1, 1);
    const Type& list = node.operand(0)->type;
    require(list.kind == Type::Kind::sequence && !list.is_optional, "it needs a sequence");
  } else if (node.is<Retype>()) {
    require_counts(node, node.operands().empty() ? 0 : 1, 1);
  } else if (node.is<Packed>()) {
    require_counts(node, 0, 1);
  } else {
    check_inferred_types(node);
  }
}

// How many of a node's symbols get their values from the primitive, rather than from a shape.
size_t given_symbols(const Node& node) {
  if (node.is<ToHost>()) return node.binds.size();
  return node.is<Loop>() || node.is<Length>() || node.is<Let>() ? 1 : 0;
}

class Verifier {
 public:
  void check_region(const Region& region) {
    const bool is_body = region.owner() != nullptr && region.owner()->is<Loop>();
    const size_t outer_count = scope_.size();
    define(region.arguments(), region.binds, is_body ? 1 : 0);
    require(region.begin() != region.end() && region.yield().is<Yield>(),
            "a region does not end in a yield");
    require(is_body || region.yield().as<Yield>()->continues == 1,
            "only a loop's yield has `continues`");
    for (const Node& node : region) {
      try {
        check_node(node);
      } catch (const Error& cause) {
        if (cause.is_located()) throw;
        throw Error(ErrorKind::internal,
                    fmt::format("invalid {}: {}", node.traits().name, cause.what()),
                    has_origin(node) ? traceback_of(node.origins) : Traceback());
      }
    }
    for (; scope_.size() > outer_count; scope_.pop_back()) visible_.erase(scope_.back());
  }

 private:
  static bool has_origin(const Node& node) {
    return !node.origins.empty() && std::ranges::count(node.origins, nullptr) == 0;
  }

  void check_node(const Node& node) {
    const bool ends_function = node.is<Yield>() && node.parent().owner() == nullptr;
    require(ends_function || has_origin(node), "it has no origin");
    require(!node.is<Yield>() || node.next() == nullptr, "it is not the last node of its region");
    for (size_t i = 0; i < node.operands().size(); ++i) {
      require(visible_.contains(node.operand(i)), "operand {} is not defined here", i);
    }
    for_each_extent(const_cast<Op&>(node.op), [&](const Extent& extent) { check_extent(extent); });
    const size_t region_count =
        node.is<If>() ? 2 : static_cast<size_t>(node.is<Loop>() || node.is<Fusion>());
    require(node.regions().size() == region_count, "it must have {} regions", region_count);
    for (const auto& region : node.regions()) check_region(*region);
    define(node.results(), node.binds, given_symbols(node));
    check_types(node);
    check_memory(node);
  }

  // Brings a binder's values and symbols into scope. All but the first `given` symbols must be
  // found in the values' shapes.
  void define(const Values& values, const Extents& binds, size_t given) {
    require(binds.size() >= given, "it must bind a symbol");
    std::unordered_set<const Term*> found;
    for (const Value* value : values) {
      if (binds.size() == given || !value->type.is_plain()) continue;
      for (const Extent& extent : value->shape()) found.insert(extent.term());
    }
    for (size_t i = 0; i < binds.size(); ++i) {
      require(binds[i].is_symbol(), "it binds something other than a symbol");
      const Term* symbol = binds[i].term();
      require(bound_.insert(symbol).second, "symbol {} is bound twice", quote(symbol->name));
      require(i < given || found.contains(symbol), "nothing gives symbol {} its value",
              quote(symbol->name));
      reveal(symbol);
    }
    for (const Value* value : values) {
      for (const Extent& extent : value->shape()) {
        if (value->type.is_plain() || extent != Extent::varying()) check_extent(extent);
      }
      reveal(value);
    }
  }

  void check_extent(const Extent& extent) {
    for (const Monomial& monomial : extent.monomials()) {
      for (const auto& term : monomial.factors) {
        if (visible_.contains(term.get())) continue;
        require(term->kind != Term::Kind::symbol, "symbol {} is not bound here", quote(term->name));
        for (const Extent& argument : term->arguments) check_extent(argument);
        reveal(term.get());
      }
    }
  }

  void reveal(const void* entity) {
    visible_.insert(entity);
    scope_.push_back(entity);
  }

  // The values and symbols in scope, and the terms that are known to use only those symbols.
  std::unordered_set<const void*> visible_;
  std::vector<const void*> scope_;  // The same, in order of arrival.
  std::unordered_set<const Term*> bound_;
};

}  // namespace

void verify(const Function& function) { Verifier().check_region(function); }

}  // namespace ringlet::ir
