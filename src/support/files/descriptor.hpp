// An open file, and the error for one that cannot be read or written.
#pragma once

#include <unistd.h>

#include <string>
#include <system_error>
#include <utility>

#include "support/error.hpp"

namespace ringlet {

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (is_open()) close(number_);
  }

  bool is_open() const { return number_ >= 0; }
  int number() const { return number_; }

 private:
  int number_;
};

// The cause is in errno.
[[noreturn]] inline void fail_to(std::string_view verb, const std::string& path, ErrorKind kind) {
  const std::string cause = std::generic_category().message(errno);
  fail(kind, "cannot {} {}: {}", verb, quote(path), cause);
}

}  // namespace ringlet
