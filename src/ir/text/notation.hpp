// How the parts of a node are written, in text and in drawings. The syntax is in text.hpp.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.hpp"
#include "ir/text/extent_text.hpp"

namespace ringlet::ir {

// The attribute `shape`, if there is one. Text leaves it out where the result's type repeats it.
Extents* shape_attribute(const Op& op);
// A complex number is written as two reals. For any other type, this is the type itself.
DType component_of(DType dtype);
std::string_view region_keyword(const Node& owner, size_t index);
std::string spell_origin(const Origin& origin);

// Its calls must come in the order in which their results will be read.
class Notation {
 public:
  explicit Notation(int64_t max_elements) : max_elements_(max_elements) {}

  std::string declare(const Extents& symbols) { return extents_.declare(symbols); }
  std::string type(const Type& type);
  std::string result_types(const Node& node);  // Empty for a constant, which shows its own.
  // Each attribute that does not have its default value, as "name=value".
  std::vector<std::string> attributes(const Node& node);

 private:
  std::string spell(bool value);
  std::string spell(int64_t value);
  std::string spell(double value);
  std::string spell(const std::string& text);
  std::string spell(const std::vector<std::string>& texts);
  std::string spell(const Dims& dims);
  std::string spell(const Extent& extent);
  std::string spell(const Extents& extents);
  std::string spell(const Tensor& tensor);
  std::string spell(const Formula& formula);

  int64_t max_elements_;
  ExtentWriter extents_;
};

}  // namespace ringlet::ir
