// zlib decodes and checks a ZIP archive's members, but does not find them. So this walks the
// central directory, whose offsets are those of the format's APPNOTE, 4.3.
#include "tools/files/zip.hpp"

#include <zlib.h>

#include <array>
#include <climits>

#include "gpu/drivers/shared_library.hpp"
#include "tools/parsing.hpp"

namespace ringlet::tools {
namespace {

constexpr uint32_t is_in_zip64_field = 0xffffffff;
constexpr uint16_t stored = 0;
constexpr uint16_t deflated = 8;

struct Entry {
  std::string_view name;
  uint16_t method = stored;
  uint32_t checksum = 0;
  uint64_t size = 0;
  uint64_t packed_size = 0;
  uint64_t header_offset = 0;
};

// It is loaded when first needed, so that Ringlet builds with zlib's header alone.
struct Zlib {
  gpu::SharedLibrary library{"zlib", {"libz.so.1"}};
  decltype(&inflateInit2_) start = library["inflateInit2_"];
  decltype(&inflate) decode = library["inflate"];
  decltype(&inflateEnd) finish = library["inflateEnd"];
  decltype(&crc32_z) checksum = library["crc32_z"];
};

const Zlib& zlib() {
  static const Zlib& loaded = *new Zlib;
  return loaded;
}

// The size is the archive's claim, so memory is taken only as the stream fills it.
std::string decompress(std::string_view stream, uint64_t size) {
  z_stream state{.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(stream.data()))};
  constexpr int without_header = -MAX_WBITS;
  int status = zlib().start(&state, without_header, ZLIB_VERSION, sizeof(state));
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> owner(&state, zlib().finish);
  std::string content;
  for (std::array<char, 1 << 14> piece; status == Z_OK && content.size() <= size;) {
    state.avail_in = std::min<uint64_t>(stream.size() - state.total_in, UINT_MAX);
    state.next_out = reinterpret_cast<Bytef*>(piece.data());
    state.avail_out = piece.size();
    status = zlib().decode(&state, Z_NO_FLUSH);
    content.append(piece.data(), piece.size() - state.avail_out);
  }
  if (status != Z_STREAM_END || content.size() != size) {
    fail(ErrorKind::invalid_input, "its compressed data is damaged");
  }
  return content;
}

uint64_t find_directory(std::string_view file) {
  const size_t end_record = file.rfind("PK\5\6");
  if (end_record == std::string_view::npos) {
    fail(ErrorKind::invalid_input, "it is {}",
         file.starts_with("PK") ? "cut short" : "not a .npz file");
  }
  const auto offset = read_at<uint32_t>(file, end_record + 16);
  if (offset != is_in_zip64_field) return offset;
  const auto zip64_end_record = read_at<uint64_t>(file, end_record - 12);
  return read_at<uint64_t>(file, zip64_end_record + 48);
}

// Numbers that do not fit in 32 bits follow in the extra field whose tag is 1.
void widen(Entry& entry, std::string_view extra) {
  size_t at = 0;
  for (uint64_t* number : {&entry.size, &entry.packed_size, &entry.header_offset}) {
    if (*number != is_in_zip64_field) continue;
    if (at == 0) {
      while (read_at<uint16_t>(extra, at) != 1) at += 4 + read_at<uint16_t>(extra, at + 2);
      at += 4;
    }
    *number = read_at<uint64_t>(extra, at);
    at += sizeof(uint64_t);
  }
}

// Reads the directory's entry at `at`, and moves past it.
Entry read_entry(std::string_view file, uint64_t& at) {
  const std::string_view fixed = bytes_at(file, at, 46);
  const std::string_view name = bytes_at(file, at + fixed.size(), read_at<uint16_t>(fixed, 28));
  at += fixed.size() + name.size();
  const std::string_view extra = bytes_at(file, at, read_at<uint16_t>(fixed, 30));
  at += extra.size() + read_at<uint16_t>(fixed, 32);
  Entry entry{.name = name,
              .method = read_at<uint16_t>(fixed, 10),
              .checksum = read_at<uint32_t>(fixed, 16),
              .size = read_at<uint32_t>(fixed, 24),
              .packed_size = read_at<uint32_t>(fixed, 20),
              .header_offset = read_at<uint32_t>(fixed, 42)};
  widen(entry, extra);
  return entry;
}

Bytes extract(const Bytes& archive, const Entry& entry) {
  if (entry.method != stored && entry.method != deflated) {
    fail(ErrorKind::invalid_input, "{} is not compressed as NumPy does it", quote(entry.name));
  }
  const std::string_view header = bytes_at(archive.view, entry.header_offset, 30);
  const uint64_t start = entry.header_offset + header.size() + read_at<uint16_t>(header, 26) +
                         read_at<uint16_t>(header, 28);
  Bytes content{bytes_at(archive.view, start, entry.packed_size), archive.owner};
  if (entry.method == deflated) content = Bytes::of(decompress(content.view, entry.size));
  const auto* bytes = reinterpret_cast<const Bytef*>(content.view.data());
  if (zlib().checksum(0, bytes, content.view.size()) != entry.checksum) {
    fail(ErrorKind::invalid_input, "{} is damaged: its checksum is wrong", quote(entry.name));
  }
  return content;
}

}  // namespace

std::vector<std::pair<std::string, Bytes>> read_zip(const Bytes& archive) {
  std::vector<std::pair<std::string, Bytes>> members;
  uint64_t at = find_directory(archive.view);
  while (bytes_at(archive.view, at, 4) == "PK\1\2") {
    const Entry entry = read_entry(archive.view, at);
    members.emplace_back(entry.name, extract(archive, entry));
  }
  const std::string_view next = bytes_at(archive.view, at, 4);
  if (next != "PK\5\6" && next != "PK\6\6") fail(ErrorKind::invalid_input, "it is damaged");
  return members;
}

}  // namespace ringlet::tools
