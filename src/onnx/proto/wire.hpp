// Protobuf's wire format: a message is a run of numbered fields.
#pragma once

#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>

namespace ringlet::onnx::wire {

enum class Encoding : uint8_t {
  varint = 0,
  fixed64 = 1,
  bytes = 2,
  group = 3,
  group_end = 4,
  fixed32 = 5
};

// Thrown for bytes that are no message. Only the caller knows what they were meant to be.
struct Malformed {
  bool ends_early = false;
};

uint64_t take_varint(std::string_view& bytes);

// The accessors throw if the field is encoded as something else.
struct Field {
  uint64_t number = 0;
  Encoding encoding = Encoding::varint;
  std::string_view payload;

  int64_t integer() const;
  std::string_view bytes() const;  // A string or a message.
  // The values of a repeated field, back to back, whether or not it is packed.
  std::string_view packed(Encoding element) const;

  template <class Visit>
  void for_each_integer(Visit visit) const {
    for (std::string_view rest = packed(Encoding::varint); !rest.empty();) {
      visit(static_cast<int64_t>(take_varint(rest)));
    }
  }
};

// for (const Field& field : Fields(message)) ...
class Fields {
 public:
  explicit Fields(std::string_view message) : rest_(message) { ++*this; }

  Fields begin() const { return *this; }
  static std::default_sentinel_t end() { return {}; }
  const Field& operator*() const { return current_; }
  Fields& operator++();
  bool operator==(std::default_sentinel_t /*end*/) const { return current_.number == 0; }

 private:
  std::string_view rest_;
  Field current_;
};

class Writer {
 public:
  void integer(int number, int64_t value);
  void real(int number, float value);
  void bytes(int number, std::string_view value);
  void copy(const Field& field);
  std::string finish() { return std::move(message_); }

 private:
  void tag(int number, Encoding encoding);
  void varint(uint64_t value);

  std::string message_;
};

}  // namespace ringlet::onnx::wire
