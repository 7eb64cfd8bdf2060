#include "support/binary.hpp"

#include <bit>

#include "support/error.hpp"

namespace ringlet {

// The sign goes in the lowest bit. Then each byte has seven bits, and says whether more follow.
void BinaryWriter::integer(int64_t value) {
  uint64_t bits = static_cast<uint64_t>(value) << 1 ^ static_cast<uint64_t>(value >> 63);
  for (; bits >= 0x80; bits >>= 7) bytes_ += static_cast<char>(bits | 0x80);
  bytes_ += static_cast<char>(bits);
}

void BinaryWriter::integers(DimsView values) {
  integer(std::ssize(values));
  for (const int64_t value : values) integer(value);
}

void BinaryWriter::real(double value) { integer(std::bit_cast<int64_t>(value)); }

void BinaryWriter::text(std::string_view value) {
  integer(std::ssize(value));
  bytes_ += value;
}

void BinaryWriter::texts(const std::vector<std::string>& values) {
  integer(std::ssize(values));
  for (const std::string& value : values) text(value);
}

int64_t BinaryReader::integer() {
  uint64_t bits = 0;
  for (int shift = 0;; shift += 7) {
    require(!rest_.empty() && shift < 64);
    const auto byte = static_cast<uint8_t>(rest_.front());
    rest_.remove_prefix(1);
    bits |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return static_cast<int64_t>(bits >> 1 ^ -(bits & 1));
  }
}

Dims BinaryReader::integers() {
  Dims values(count());
  for (int64_t& value : values) value = integer();
  return values;
}

double BinaryReader::real() { return std::bit_cast<double>(integer()); }

std::string_view BinaryReader::text() {
  const size_t length = count();
  const std::string_view value = rest_.substr(0, length);
  rest_.remove_prefix(length);
  return value;
}

std::vector<std::string> BinaryReader::texts() {
  std::vector<std::string> values(count());
  for (std::string& value : values) value = text();
  return values;
}

size_t BinaryReader::index(size_t limit) {
  const auto value = static_cast<size_t>(integer());
  require(value < limit);
  return value;
}

size_t BinaryReader::count() {
  const auto value = static_cast<size_t>(integer());
  require(value <= rest_.size());
  return value;
}

DType BinaryReader::dtype() { return static_cast<DType>(index(names(DType{}).size())); }

void BinaryReader::require(bool is_well_formed) {
  if (!is_well_formed) fail(ErrorKind::invalid_model, "the stored program is malformed");
}

}  // namespace ringlet
