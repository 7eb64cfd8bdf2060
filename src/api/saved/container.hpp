// The frame of a .ringlet file: a header, and a table of checksummed sections. docs/format.md
// defines it, and every later release must read what this one writes.
#pragma once

#include <string>
#include <vector>

#include "support/files/checksum.hpp"

namespace ringlet {

// The tags of sections.
namespace tag {
constexpr std::string_view model = "ONNX";
constexpr std::string_view weight = "WGHT";
constexpr std::string_view precision = "PREC";
constexpr std::string_view outputs = "OUTS";
constexpr std::string_view shapes = "SHPS";
constexpr std::string_view function = "FUNC";
constexpr std::string_view key = "CKEY";
constexpr std::string_view code = "CODE";
constexpr std::string_view seal = "SEAL";
constexpr std::string_view constant = "DATA";
}  // namespace tag

struct Section {
  std::string_view tag;  // Four characters.
  Bytes content;
  bool is_essential = false;  // A reader that does not know the tag must refuse the file.
};

// The file, in pieces. The first has the checksums of all the sections.
std::vector<Bytes> frame_sections(std::span<const Section> sections, ThreadPool& threads);

class Container {
 public:
  static bool is_one(std::string_view bytes);

  // Throws unless the header and the table are sound. `subject` names the file in errors.
  Container(const Bytes& bytes, std::string subject, ThreadPool& threads);

  // Their contents are aligned to a cache line, and must not be read before they are checked.
  const std::vector<Section>& sections() const { return sections_; }
  std::vector<size_t> find(std::string_view tag) const;
  // Throws if any of these sections is damaged.
  void check(std::span<const size_t> numbers, ThreadPool& threads) const;

  const Bytes& bytes() const { return bytes_; }
  const std::string& subject() const { return subject_; }
  [[noreturn]] void fail_as_damaged(std::string_view why) const;

 private:
  struct Guard {
    Checksum checksum;
    std::string_view padding;  // Before the section.
  };

  std::string_view read_header() const;
  void read_table(std::string_view table);

  Bytes bytes_;
  std::string subject_;
  std::vector<Section> sections_;
  std::vector<Guard> guards_;
  bool is_all_checked_ = false;
};

}  // namespace ringlet
