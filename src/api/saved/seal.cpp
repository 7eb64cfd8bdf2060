#include "api/saved/seal.hpp"

#include "support/files/user_files.hpp"

namespace ringlet {
namespace {

template <class Plain>
void append_bytes(std::string& text, const Plain& value) {
  text.append(reinterpret_cast<const char*>(&value), sizeof value);
}

// The sections' numbers, and then the hash. That covers their tags too, or a weight could be passed
// off as code.
std::string seal_content(std::span<const Section> sections, const std::set<size_t>& numbers,
                         ThreadPool& threads) {
  const HashKey key = user_key();
  std::string content;
  std::string tags;
  std::vector<Bytes> blocks;
  for (const size_t number : numbers) {
    append_bytes(content, static_cast<uint32_t>(number));
    tags += sections[number].tag;
    blocks.push_back(sections[number].content);
  }
  std::string summary = content + tags;
  for (const Checksum& each : checksums_of(blocks, threads, &key)) append_bytes(summary, each);
  append_bytes(content, hash_of(summary, &key));
  return content;
}

}  // namespace

Section seal_sections(std::span<const Section> sections, const std::set<size_t>& numbers,
                      ThreadPool& threads) {
  return {tag::seal, Bytes::of(seal_content(sections, numbers, threads))};
}

std::set<size_t> sealed_sections(std::span<const Section> sections, const Section& seal,
                                 ThreadPool& threads) {
  std::set<size_t> numbers;
  uint32_t number = 0;
  for (std::string_view rest = seal.content.view; rest.size() > sizeof(Checksum);
       rest.remove_prefix(sizeof number)) {
    std::memcpy(&number, rest.data(), sizeof number);
    if (number >= sections.size()) return {};
    numbers.insert(number);
  }
  if (seal_content(sections, numbers, threads) != seal.content.view) return {};
  return numbers;
}

}  // namespace ringlet
