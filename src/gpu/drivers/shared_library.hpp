// Loads a driver's library when it is first needed, so that one build runs with or without it.
#pragma once

#include <string>
#include <vector>

namespace ringlet::gpu {

// It is never unloaded.
class SharedLibrary {
 public:
  // Takes a file that the process has already, as memory cannot pass between two copies of a
  // runtime, or else the first that loads. Otherwise the error names `what` is missing.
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
  // The path of another file in the folder that this one was loaded from.
  std::string neighbour(std::string_view file) const;
  // For a library that this one will ask for by its bare name. It need not be there.
  void load_neighbour(std::string_view file) const;

 private:
  void* handle_ = nullptr;
  std::string path_;
};

// A path among the Python packages that Ringlet's own is installed beside, for the loader alone.
std::string in_site_packages(std::string_view path);

}  // namespace ringlet::gpu
