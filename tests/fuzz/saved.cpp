// Reads .ringlet files: the frame, the durable part and the compiled part, which is not run. Their
// checksums are put right first, as a forger would, or no mutation would get past them.
#include <cstring>

#include "api/saved/compiled.hpp"
#include "api/saved/source.hpp"
#include "fuzz/target.hpp"

namespace ringlet::fuzz {
namespace {

// The offsets are those of docs/format.md.
constexpr size_t count_at = 12, size_at = 16, table_at = 24, row_size = 40;
constexpr size_t offset_in_row = 8, size_in_row = 16, checksum_in_row = 24;

template <class T>
T number_at(const std::string& file, size_t offset) {
  T number;
  std::memcpy(&number, &file[offset], sizeof number);
  return number;
}

template <class T>
void put(std::string& file, size_t offset, const T& value) {
  std::memcpy(&file[offset], &value, sizeof value);
}

std::string forged(std::string file, ThreadPool& threads) {
  if (file.size() < table_at) return file;
  const size_t table_end = table_at + row_size * number_at<uint32_t>(file, count_at);
  if (file.size() < table_end + sizeof(Checksum)) return file;
  put<uint64_t>(file, size_at, file.size());
  for (size_t row = table_at; row < table_end; row += row_size) {
    const auto offset = number_at<uint64_t>(file, row + offset_in_row);
    if (offset > file.size()) continue;
    if (row + row_size == table_end) put<uint64_t>(file, row + size_in_row, file.size() - offset);
    const Bytes section{
        std::string_view(file).substr(offset, number_at<uint64_t>(file, row + size_in_row))};
    put(file, row + checksum_in_row, checksums_of({&section, 1}, threads)[0]);
  }
  put(file, table_end, hash_of(std::string_view(file).substr(0, table_end)));
  return file;
}

}  // namespace

void try_input(const Bytes& input) {
  static const std::shared_ptr<ThreadPool> threads = make_thread_pool(1);
  attempt([&] { const Container as_it_is(input, "the file", *threads); });

  Source source = Source::of_bytes(Bytes::of(forged(std::string(input.view), *threads)), *threads);
  const Container* file = source.container();
  if (file == nullptr) return;
  attempt([&] { source.read(*threads); });
  for (const size_t key : file->find(tag::key)) {
    read_compiled(*file, file->sections()[key].content.view, /*is_trusted=*/true, *threads);
  }
}

}  // namespace ringlet::fuzz
