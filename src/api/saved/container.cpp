#include "api/saved/container.hpp"

#include <algorithm>
#include <cstddef>
#include <numeric>

namespace ringlet {
namespace {

// No protobuf message starts so, and the high bit shows up a transfer as text.
constexpr std::string_view file_magic = "\x8fRINGLET";
constexpr uint32_t format_version = 1;
constexpr size_t section_alignment = 64;
constexpr uint32_t essential_flag = 1;
constexpr std::array known_tags{tag::model,    tag::weight, tag::outputs, tag::shapes,
                                tag::function, tag::key,    tag::code,    tag::constant};

// Up to here it takes only milliseconds to check the sections that are not needed too, and damage
// is best found while there may still be a good copy.
constexpr size_t largest_wholly_checked_file = 64 << 20;

struct FileHeader {
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t section_count;
  uint64_t file_size;
};

struct TableRow {
  std::array<char, 4> tag;
  uint32_t flags;
  uint64_t offset;
  uint64_t size;
  Checksum checksum;
};

static_assert(sizeof(FileHeader) == 24 && sizeof(TableRow) == 40);

// The header, the table, and the hash of those two.
size_t front_size(size_t section_count) {
  return sizeof(FileHeader) + section_count * sizeof(TableRow) + sizeof(Checksum);
}

template <class Record>
std::string bytes_of_record(const Record& record) {
  return {reinterpret_cast<const char*>(&record), sizeof record};
}

template <class Record>
Record record_at(std::string_view bytes, size_t offset) {
  Record record;
  std::memcpy(&record, bytes.data() + offset, sizeof record);
  return record;
}

}  // namespace

std::vector<Bytes> frame_sections(std::span<const Section> sections, ThreadPool& threads) {
  static constexpr std::array<char, section_alignment> zeros{};
  std::vector<Bytes> contents;
  for (const Section& section : sections) contents.push_back(section.content);
  const std::vector<Checksum> checksums = checksums_of(contents, threads);

  std::vector<Bytes> pieces(1);
  std::string table;
  size_t end = front_size(sections.size());
  for (size_t number = 0; number < sections.size(); ++number) {
    const auto& [name, content, is_essential] = sections[number];
    const size_t padding = -end % section_alignment;
    TableRow row{.flags = is_essential ? essential_flag : 0,
                 .offset = end + padding,
                 .size = content.view.size(),
                 .checksum = checksums[number]};
    name.copy(row.tag.data(), row.tag.size());
    table += bytes_of_record(row);
    pieces.push_back({{zeros.data(), padding}, nullptr});
    pieces.push_back(content);
    end = row.offset + row.size;
  }
  FileHeader header{{}, format_version, static_cast<uint32_t>(sections.size()), end};
  file_magic.copy(header.magic.data(), header.magic.size());
  const std::string front = bytes_of_record(header) + table;
  pieces.front() = Bytes::of(front + bytes_of_record(hash_of(front)));
  return pieces;
}

// A file that is cut short within the magic, or has one byte of it wrong, deserves our own errors.
bool Container::is_one(std::string_view bytes) {
  if (bytes.size() < file_magic.size()) return !bytes.empty() && file_magic.starts_with(bytes);
  size_t differences = 0;
  for (size_t i = 0; i < file_magic.size(); ++i) differences += bytes[i] != file_magic[i] ? 1 : 0;
  return differences <= 1;
}

Container::Container(const Bytes& bytes, std::string subject, ThreadPool& threads)
    : bytes_(bytes), subject_(std::move(subject)) {
  if (reinterpret_cast<uintptr_t>(bytes.view.data()) % section_alignment != 0) {
    bytes_ = Bytes::copy_of(bytes.view);
  }
  read_table(read_header());
  if (bytes_.view.size() > largest_wholly_checked_file) return;
  std::vector<size_t> all(sections_.size());
  std::iota(all.begin(), all.end(), 0);
  check(all, threads);
  is_all_checked_ = true;
}

// Gives the table.
std::string_view Container::read_header() const {
  const std::string_view file = bytes_.view;
  const auto require_size = [&](uint64_t size) {
    if (file.size() >= size) return;
    fail(ErrorKind::invalid_model, "{} is truncated or damaged: it has {} bytes, but needs {}",
         subject_, file.size(), size);
  };
  require_size(sizeof(FileHeader));
  const auto header = record_at<FileHeader>(file, 0);
  if (!file.starts_with(file_magic)) fail_as_damaged("it does not start as a .ringlet file does");
  if (header.version > format_version) {
    fail(
        ErrorKind::unsupported,
        "{} is in format {}, but this Ringlet reads only up to format {}: it needs a newer release",
        subject_, header.version, format_version);
  }
  require_size(front_size(header.section_count));
  const std::string_view front =
      file.substr(0, front_size(header.section_count) - sizeof(Checksum));
  if (hash_of(front) != record_at<Checksum>(file, front.size())) {
    fail_as_damaged("its table of sections fails its checksum");
  }
  require_size(header.file_size);
  return front.substr(sizeof(FileHeader));
}

void Container::read_table(std::string_view table) {
  const std::string_view file = bytes_.view;
  size_t end = front_size(table.size() / sizeof(TableRow));
  for (; !table.empty(); table.remove_prefix(sizeof(TableRow))) {
    const auto row = record_at<TableRow>(table, 0);
    if (row.offset < end || row.offset % section_alignment != 0 || row.offset > file.size() ||
        row.size > file.size() - row.offset) {
      fail_as_damaged(fmt::format("section {} is out of place", sections_.size()));
    }
    const std::string_view name = table.substr(0, row.tag.size());
    const bool is_essential = (row.flags & essential_flag) != 0;
    if (is_essential && std::ranges::count(known_tags, name) == 0) {
      fail(ErrorKind::unsupported,
           "{} depends on a section {}, which this Ringlet does not know: it needs a newer release",
           subject_, quote(name));
    }
    sections_.push_back({name, {file.substr(row.offset, row.size), bytes_.owner}, is_essential});
    guards_.push_back({row.checksum, file.substr(end, row.offset - end)});
    end = row.offset + row.size;
  }
  if (end != file.size()) fail_as_damaged("more bytes follow its last section");
}

std::vector<size_t> Container::find(std::string_view tag) const {
  std::vector<size_t> numbers;
  for (size_t number = 0; number < sections_.size(); ++number) {
    if (sections_[number].tag == tag) numbers.push_back(number);
  }
  return numbers;
}

void Container::check(std::span<const size_t> numbers, ThreadPool& threads) const {
  if (is_all_checked_) return;
  std::vector<Bytes> contents;
  for (const size_t number : numbers) contents.push_back(sections_[number].content);
  const std::vector<Checksum> found = checksums_of(contents, threads);
  for (size_t i = 0; i < numbers.size(); ++i) {
    const auto& [checksum, padding] = guards_[numbers[i]];
    if (found[i] == checksum && padding.find_first_not_of('\0') == std::string_view::npos) continue;
    fail_as_damaged(fmt::format("section {}, {}, fails its checksum", numbers[i],
                                quote(sections_[numbers[i]].tag)));
  }
}

void Container::fail_as_damaged(std::string_view why) const {
  fail(ErrorKind::invalid_model, "{} is damaged: {}", subject_, why);
}

}  // namespace ringlet
