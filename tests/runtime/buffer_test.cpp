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

TEST_CASE("an absurd size is an error") {
  BufferPool pool(allocate_bytes);
  CHECK_THROWS_AS(pool.acquire(int64_t{1} << 62), Error);
}

}  // namespace
}  // namespace ringlet::runtime
