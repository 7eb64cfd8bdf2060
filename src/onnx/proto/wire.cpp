#include "onnx/proto/wire.hpp"

#include <bit>

namespace ringlet::onnx::wire {
namespace {

static_assert(std::endian::native == std::endian::little, "fixed-width fields are read in place");

std::string_view take(std::string_view& bytes, uint64_t count) {
  if (count > bytes.size()) throw Malformed{.ends_early = true};
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

std::string_view take_group(std::string_view& bytes);

std::string_view take_payload(std::string_view& bytes, Encoding encoding) {
  switch (encoding) {
    case Encoding::varint: {
      const char* begin = bytes.data();
      take_varint(bytes);
      return {begin, bytes.data()};
    }
    case Encoding::fixed64: return take(bytes, 8);
    case Encoding::bytes: return take(bytes, take_varint(bytes));
    case Encoding::fixed32: return take(bytes, 4);
    case Encoding::group: return take_group(bytes);
    case Encoding::group_end: break;
  }
  throw Malformed{};
}

// No message of ONNX's has a group, but a reader must skip a field that it does not know.
std::string_view take_group(std::string_view& bytes) {
  const char* begin = bytes.data();
  for (size_t depth = 1; depth > 0;) {
    const auto encoding = static_cast<Encoding>(take_varint(bytes) & 7);
    if (encoding == Encoding::group) {
      ++depth;
    } else if (encoding == Encoding::group_end) {
      --depth;
    } else {
      take_payload(bytes, encoding);
    }
  }
  return {begin, bytes.data()};
}

}  // namespace

uint64_t take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (size_t i = 0; 7 * i < 64; ++i) {
    if (i == bytes.size()) throw Malformed{.ends_early = true};
    const auto byte = static_cast<uint8_t>(bytes[i]);
    value |= uint64_t{byte & 0x7fU} << (7 * i);
    if (byte < 0x80) {
      bytes.remove_prefix(i + 1);
      return value;
    }
  }
  throw Malformed{};
}

int64_t Field::integer() const {
  if (encoding != Encoding::varint) throw Malformed{};
  std::string_view rest = payload;
  return static_cast<int64_t>(take_varint(rest));
}

std::string_view Field::bytes() const {
  if (encoding != Encoding::bytes) throw Malformed{};
  return payload;
}

std::string_view Field::packed(Encoding element) const {
  if (encoding == element) return payload;
  const size_t width = element == Encoding::fixed64 ? 8 : element == Encoding::fixed32 ? 4 : 1;
  if (bytes().size() % width != 0) throw Malformed{};
  return payload;
}

Fields& Fields::operator++() {
  if (rest_.empty()) {
    current_ = {};
    return *this;
  }
  const uint64_t tag = take_varint(rest_);
  current_.number = tag >> 3;
  if (current_.number == 0) throw Malformed{};
  current_.encoding = static_cast<Encoding>(tag & 7);
  current_.payload = take_payload(rest_, current_.encoding);
  return *this;
}

void Writer::integer(int number, int64_t value) {
  tag(number, Encoding::varint);
  varint(value);
}

void Writer::real(int number, float value) {
  tag(number, Encoding::fixed32);
  message_.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void Writer::bytes(int number, std::string_view value) {
  tag(number, Encoding::bytes);
  varint(value.size());
  message_ += value;
}

void Writer::copy(const Field& field) {
  varint(field.number << 3 | static_cast<uint64_t>(field.encoding));
  if (field.encoding == Encoding::bytes) varint(field.payload.size());
  message_ += field.payload;
}

void Writer::tag(int number, Encoding encoding) {
  varint(number << 3 | static_cast<int>(encoding));
}

void Writer::varint(uint64_t value) {
  for (; value >= 0x80; value >>= 7) message_ += static_cast<char>(value | 0x80);
  message_ += static_cast<char>(value);
}

}  // namespace ringlet::onnx::wire
