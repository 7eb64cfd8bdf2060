#include "support/files/files.hpp"

#include <doctest/doctest.h>
#include <unistd.h>

#include <filesystem>

namespace ringlet {
namespace {

namespace fs = std::filesystem;

struct Folder {
  fs::path path = fs::temp_directory_path() / fmt::format("ringlet-files-{}", getpid());

  Folder() { fs::create_directory(path); }
  ~Folder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }
};

constexpr ErrorKind kind = ErrorKind::invalid_input;

TEST_CASE("writing replaces a file whole, and leaves its old mapping alone") {
  const Folder folder;
  const std::string path = folder.path / "file";
  write_file(path, "the first");
  const Bytes first = map_file(path, kind);
  write_file(path, "");
  CHECK(first.view == "the first");
  CHECK(map_file(path, kind).view.empty());
  CHECK(std::distance(fs::directory_iterator(folder.path), {}) == 1);
}

TEST_CASE("a file error names the cause") {
  const Folder folder;
  CHECK_THROWS_WITH(map_file(folder.path / "absent", kind), doctest::Contains("No such file"));
  CHECK_THROWS_WITH(map_file(folder.path, kind), doctest::Contains("is a directory"));
  CHECK_THROWS_WITH(write_file(folder.path / "absent" / "file", ""),
                    doctest::Contains("cannot write"));
}

TEST_CASE("released pages keep their contents") {
  const Folder folder;
  constexpr int64_t size = 1 << 16;
  write_file(folder.path / "file", std::string(size, 7));
  const Bytes bytes = map_file(folder.path / "file", kind);
  auto* data = reinterpret_cast<std::byte*>(const_cast<char*>(bytes.view.data()));
  const Tensor mapped{DType::u8, {size}, {-1}, data + size - 1, bytes.owner};
  for (const Tensor& tensor : {mapped, mapped.clone()}) {
    release_pages(tensor);
    CHECK(tensor.integers() == Dims(size, 7));
  }
}

}  // namespace
}  // namespace ringlet
