// The numbers of the fields that Ringlet uses in ONNX's messages, one namespace a message.
#pragma once

#include <array>

#include "onnx/model.hpp"

namespace ringlet::onnx::proto {

// clang-format off
namespace model {
constexpr int ir_version = 1, producer = 2, graph = 7, opset = 8, metadata = 14, function = 25;
}
namespace function {
constexpr int name = 1, input = 4, output = 5, node = 7, opset = 9, domain = 10,
              default_attribute = 11, overload = 13;
}
namespace graph {
constexpr int node = 1, name = 2, initializer = 5, input = 11, output = 12, inner = 13,
              sparse_initializer = 15;
}
namespace node {
constexpr int input = 1, output = 2, name = 3, op_type = 4, attribute = 5, domain = 7, overload = 8;
}
namespace attribute {
constexpr int name = 1, real = 2, integer = 3, string = 4, tensor = 5, graph = 6, reals = 7,
              integers = 8, strings = 9, tensors = 10, graphs = 11, type = 14, types = 15,
              form = 20, reference = 21, sparse_tensor = 22, sparse_tensors = 23;
}
namespace tensor {
constexpr int dims = 1, dtype = 2, segment = 3, floats = 4, int32s = 5, strings = 6, int64s = 7,
              name = 8, raw = 9, doubles = 10, uint64s = 11, external = 13, is_external = 14;
}
namespace sparse_tensor { constexpr int values = 1, indices = 2, dims = 3; }
namespace container {  // A sequence or an optional.
constexpr int name = 1, content = 2, tensor = 3, sequence = 5, map = 6;
constexpr int of_tensor = 1, of_sequence = 3, of_map = 4;  // The values of `content`.
}
namespace map { constexpr int key_type = 2, integer_keys = 3, string_keys = 4, values = 5; }
namespace map_type { constexpr int key = 1, value = 2; }
namespace value_info { constexpr int name = 1, type = 2; }
namespace type { constexpr int tensor = 1, sequence = 4, map = 5, denotation = 6, optional = 9; }
namespace type_content { constexpr int element = 1, shape = 2; }  // Tensor, sequence or optional.
namespace shape { constexpr int dimension = 1; }
namespace dimension { constexpr int value = 1, name = 2; }
namespace opset { constexpr int domain = 1, version = 2; }
namespace entry { constexpr int key = 1, value = 2; }
// clang-format on

struct AttributeForm {
  Attribute::Kind kind;
  bool is_list;
  int field;  // The one that holds the value.
};

// Indexed by AttributeProto's AttributeType.
constexpr auto attribute_forms = std::to_array<AttributeForm>({
    {Attribute::Kind::undefined, false, 0},
    {Attribute::Kind::real, false, attribute::real},
    {Attribute::Kind::integer, false, attribute::integer},
    {Attribute::Kind::string, false, attribute::string},
    {Attribute::Kind::tensor, false, attribute::tensor},
    {Attribute::Kind::graph, false, attribute::graph},
    {Attribute::Kind::real, true, attribute::reals},
    {Attribute::Kind::integer, true, attribute::integers},
    {Attribute::Kind::string, true, attribute::strings},
    {Attribute::Kind::tensor, true, attribute::tensors},
    {Attribute::Kind::graph, true, attribute::graphs},
    {Attribute::Kind::tensor, false, attribute::sparse_tensor},
    {Attribute::Kind::tensor, true, attribute::sparse_tensors},
    {Attribute::Kind::type, false, attribute::type},
    {Attribute::Kind::type, true, attribute::types},
});

}  // namespace ringlet::onnx::proto
