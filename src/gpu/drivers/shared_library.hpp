// Loads a driver's library when it is first needed, so that one build runs with or without it.
#pragma once

#include <string>
#include <vector>

namespace ringlet::gpu {

// It is never unloaded.
class SharedLibrary {
 public:
  // Takes the first file that loads. Otherwise the error names `what` is missing.
  SharedLibrary(std::string_view what, const std::vector<std::string>& files);

  // Converts to any pointer to a function.
  struct Symbol {
    void* address;
    template <class Signature>
    operator Signature*() const {  // NOLINT(*-explicit-*)
      return reinterpret_cast<Signature*>(address);
    }
  };
  Symbol operator[](const char* name) const;  // Throws if the library lacks it.
  // Loads another library too, if this one was found by its path and that one is beside it.
  void load_neighbour(std::string_view file) const;

 private:
  void* handle_ = nullptr;
  std::string file_;
};

}  // namespace ringlet::gpu
