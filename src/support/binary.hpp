// A compact encoding of integers and text, for data that only the build which wrote it will read.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "support/tensor.hpp"

namespace ringlet {

class BinaryWriter {
 public:
  void integer(int64_t value);
  void integers(DimsView values);
  void real(double value);
  void text(std::string_view value);
  void texts(const std::vector<std::string>& values);

  std::string finish() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

// Each method throws an invalid_model error rather than read past the end.
class BinaryReader {
 public:
  explicit BinaryReader(std::string_view bytes) : rest_(bytes) {}

  int64_t integer();
  Dims integers();
  double real();
  std::string_view text();
  std::vector<std::string> texts();

  bool flag() { return integer() != 0; }
  size_t index(size_t limit);  // An integer that must be below the limit.
  size_t count();              // Of items that follow, and take at least a byte each.
  DType dtype();

  static void require(bool is_well_formed);

 private:
  std::string_view rest_;
};

}  // namespace ringlet
