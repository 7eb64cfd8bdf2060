#include "runtime/buffer.hpp"

#include <doctest/doctest.h>

#include "support/error.hpp"
#include "support/tensor.hpp"

namespace ringlet::runtime {
namespace {

TEST_CASE("a buffer is large enough, and at most a quarter larger") {
  for (const int64_t bytes : {64, 65, 80, 81, 127, 128, 129, 1000, 4096, 4097, 1 << 20}) {
    BufferPool pool(allocate_bytes);
    const BufferRef buffer = pool.acquire(bytes);
    CHECK(buffer->capacity >= bytes);
    CHECK(buffer->capacity <= bytes + bytes / 4);
  }
}

TEST_CASE("a buffer may be written only through its sole reference") {
  BufferPool pool(allocate_bytes);
  const BufferRef first = pool.acquire(100);
  BufferRef second = first;
  CHECK_FALSE(first.is_writable());
  second = {};
  CHECK(first.is_writable());

  Buffer input;
  CHECK_FALSE(BufferRef(&input).is_writable());
}

TEST_CASE("lent memory is reused only once the caller lets go") {
  BufferPool pool(allocate_bytes);
  std::shared_ptr<const void> output = pool.lend(pool.acquire(1000));
  const void* const address = output.get();
  pool.begin_run();
  const BufferRef other = pool.acquire(1000);
  CHECK(other->base != address);
  output.reset();
  pool.begin_run();
  CHECK(pool.acquire(1000)->base == address);
}

TEST_CASE("a pool lets go of memory that stays lent or idle") {
  BufferPool pool(allocate_bytes);
  const std::shared_ptr<const void> output = pool.lend(pool.acquire(1000));
  const std::weak_ptr<std::byte> idle = pool.acquire(5000)->memory;
  CHECK_FALSE(idle.expired());
  for (int run = 0; run < 40; ++run) pool.begin_run();
  CHECK(output.use_count() == 1);
  CHECK(idle.expired());
}

TEST_CASE("a review finds memory in excess only once no value has needed it") {
  constexpr int64_t large = 16 << 20;
  BufferPool pool(allocate_bytes);
  const BufferRef buffer = pool.acquire(large);
  CHECK_FALSE(pool.review_for_excess());
  buffer->note_use(100);
  buffer->note_use(large / 2);
  CHECK_FALSE(pool.review_for_excess());
  buffer->note_use(100);
  CHECK(pool.review_for_excess());
}

TEST_CASE("releasing pages spares the memory that a caller holds") {
  constexpr int64_t size = 1 << 20;
  BufferPool pool(allocate_bytes);
  BufferRef lent = pool.acquire(size);
  const BufferRef own = pool.acquire(size);
  std::byte* const output = lent->base;
  output[size / 2] = own->base[size / 2] = std::byte{7};
  const std::shared_ptr<const void> owner = pool.lend(std::move(lent));
  pool.release_pages();
  CHECK(output[size / 2] == std::byte{7});
  CHECK(own->base[size / 2] == std::byte{0});
}

TEST_CASE("an absurd size is an error") {
  BufferPool pool(allocate_bytes);
  CHECK_THROWS_AS(pool.acquire(int64_t{1} << 62), Error);
}

}  // namespace
}  // namespace ringlet::runtime
