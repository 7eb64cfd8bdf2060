// The ONNX Runtime that loaded this library, and the crossing between its statuses and exceptions.
#pragma once

#include <onnxruntime_c_api.h>

#include <memory>
#include <string_view>
#include <vector>

#include "support/error.hpp"

namespace ringlet::provider {

constexpr const char* provider_name = "RingletExecutionProvider";

// One of these two must come before any call of ort(). The library serves only the first host.
bool adopt_host(const OrtApiBase& base);           // Gives whether this is that one.
OrtStatus* meet_host(const OrtApiBase& base);      // Gives a status if the host will not do.
std::string unfitness_of(const OrtApiBase& base);  // Empty if it can load the provider.
const OrtApi& ort();

// What the host itself refused. Its code goes back to it unchanged.
class HostError : public Error {
 public:
  HostError(OrtErrorCode code, std::string message)
      : Error(ErrorKind::run_error, std::move(message)), code_(code) {}
  OrtErrorCode code() const { return code_; }

 private:
  OrtErrorCode code_;
};

[[noreturn]] void raise_status(OrtStatus* status);
inline void check(OrtStatus* status) {
  if (status != nullptr) raise_status(status);
}

OrtStatus* status_of_current_exception() noexcept;

// Runs the body of a function that the host calls.
template <class Body>
OrtStatus* guarded(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return status_of_current_exception();
  }
}

// Calls a function whose last parameter is its result.
template <class Object, class Result>
Result ask(OrtStatus* (*function)(const Object*, Result*), const Object* object) {
  Result result{};
  check(function(object, &result));
  return result;
}

// Calls a pair of functions, which give the length of a list and fill it.
template <class Object, class Item>
std::vector<Item> ask_list(OrtStatus* (*count)(const Object*, size_t*),
                           OrtStatus* (*fill)(const Object*, Item*, size_t), const Object* object) {
  std::vector<Item> items(ask(count, object));
  if (!items.empty()) check(fill(object, items.data(), items.size()));
  return items;
}

template <class Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

// Calls a function whose last parameter is an object that the caller must release.
template <class Object, class Function, class... Arguments>
Owned<Object> create(void (*release)(Object*), Function function, Arguments... arguments) {
  Object* object = nullptr;
  check(function(arguments..., &object));
  return {object, release};
}

}  // namespace ringlet::provider
