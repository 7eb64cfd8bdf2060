// Decodes DEFLATE (RFC 1951), so that compressed .npz files need no system library.
#include <algorithm>
#include <array>
#include <span>

#include "cli/parsing.hpp"
#include "cli/zip.hpp"

namespace ringlet::cli {
namespace {

constexpr int longest_code = 15;
constexpr int end_of_block = 256;

void require(bool condition) {
  if (!condition) fail(ErrorKind::invalid_input, "its compressed data is damaged");
}

// Reads a stream from the lowest bit of each byte upwards.
class Bits {
 public:
  explicit Bits(std::string_view stream) : stream_(stream) {}

  int take(int count) {
    int value = 0;
    for (int i = 0; i < count; ++i, ++position_) {
      value |= (read_at<uint8_t>(stream_, position_ / 8) >> position_ % 8 & 1) << i;
    }
    return value;
  }

  // Skips to the start of a byte first.
  std::string_view take_bytes(size_t count) {
    const size_t first = (position_ + 7) / 8;
    position_ = (first + count) * 8;
    return bytes_at(stream_, first, count);
  }

 private:
  std::string_view stream_;
  size_t position_ = 0;
};

// A canonical Huffman code: the codes of one length are consecutive, in their symbols' order.
class Code {
 public:
  explicit Code(std::span<const int> lengths) {
    for (size_t symbol = 0; symbol < lengths.size(); ++symbol) {
      symbols_by_length_[lengths[symbol]].push_back(static_cast<int>(symbol));
    }
  }

  int read(Bits& bits) const {
    size_t rank = 0;  // Among the prefixes of this length that no shorter code has taken.
    for (int length = 1;; ++length) {
      require(length <= longest_code);
      const std::vector<int>& symbols = symbols_by_length_[length];
      rank = rank * 2 + bits.take(1);
      if (rank < symbols.size()) return symbols[rank];
      rank -= symbols.size();
    }
  }

 private:
  std::array<std::vector<int>, longest_code + 1> symbols_by_length_;
};

struct Codes {
  Code literals;  // Bytes, the end of the block, and the lengths of matches.
  Code distances;
};

Codes fixed_codes() {
  std::vector<int> lengths(144, 8);
  lengths.resize(256, 9);
  lengths.resize(280, 7);
  lengths.resize(288, 8);
  return {Code(lengths), Code(std::vector<int>(30, 5))};
}

Codes read_codes(Bits& bits) {
  const size_t literal_count = bits.take(5) + 257;
  const size_t total = literal_count + bits.take(5) + 1;
  constexpr std::array order{16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};
  std::array<int, order.size()> header{};
  for (const int symbol : std::span(order).first(bits.take(4) + 4)) header[symbol] = bits.take(3);

  const Code code(header);
  std::vector<int> lengths;
  while (lengths.size() < total) {
    const int symbol = code.read(bits);
    if (symbol <= longest_code) {
      lengths.push_back(symbol);
    } else if (symbol == 16) {
      require(!lengths.empty());
      lengths.resize(lengths.size() + 3 + bits.take(2), lengths.back());
    } else {
      lengths.resize(lengths.size() + (symbol == 17 ? 3 + bits.take(3) : 11 + bits.take(7)), 0);
    }
  }
  require(lengths.size() == total);
  const std::span<const int> all = lengths;
  return {Code(all.first(literal_count)), Code(all.subspan(literal_count))};
}

// Lengths and distances are small floating-point numbers: the symbol holds an exponent and
// `per_octave` leading values, and the remaining bits follow in the stream.
size_t read_magnitude(Bits& bits, int symbol, int per_octave) {
  const int extra = symbol / per_octave - 1;
  if (extra <= 0) return symbol;
  return ((per_octave + symbol % per_octave) << extra) + bits.take(extra);
}

void decode_block(Bits& bits, const Codes& codes, uint64_t size, std::string& out) {
  constexpr int longest_match_symbol = 285;
  for (int symbol = 0; (symbol = codes.literals.read(bits)) != end_of_block;) {
    require(out.size() < size && symbol <= longest_match_symbol);
    if (symbol < end_of_block) {
      out.push_back(static_cast<char>(symbol));
      continue;
    }
    const size_t length =
        symbol == longest_match_symbol ? 258 : 3 + read_magnitude(bits, symbol - 257, 4);
    const size_t distance = 1 + read_magnitude(bits, codes.distances.read(bits), 2);
    require(distance <= out.size());
    for (size_t i = 0; i < length; ++i) out.push_back(out[out.size() - distance]);
  }
}

}  // namespace

std::string inflate(std::string_view stream, uint64_t size) {
  Bits bits(stream);
  std::string out;
  for (bool is_last = false; !is_last;) {
    is_last = bits.take(1) == 1;
    switch (bits.take(2)) {
      case 0: out += bits.take_bytes(read_at<uint16_t>(bits.take_bytes(4), 0)); break;
      case 1: decode_block(bits, fixed_codes(), size, out); break;
      case 2: decode_block(bits, read_codes(bits), size, out); break;
      default: require(false);
    }
  }
  require(out.size() == size);
  return out;
}

}  // namespace ringlet::cli
