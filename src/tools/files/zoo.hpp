// The ONNX model zoo's layout: model.onnx, test_data_set_K/{input,output}_I.pb and data.json.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/model.hpp"
#include "tools/verify/compare.hpp"

namespace ringlet::tools {

// One value for each port, or nothing where none was given. An absent optional is a value.
using Given = std::vector<std::optional<Datum>>;

bool is_folder(const std::string& path);
bool has_model(const std::string& folder);
std::string path_in(const std::string& folder, const std::string& name);

// Both give names, and not paths: sorted by name, and by number.
std::vector<std::string> list_subfolders(const std::string& folder);
std::vector<std::string> list_data_sets(const std::string& folder);

// Reads a data set's files that start with `stem`, which is "input" or "output". Each goes to the
// port whose name it carries, or else to the port at its number.
Given read_data_set(const std::string& folder, const std::string& stem,
                    const std::vector<Port>& ports);
// For outputs that were chosen at load, to which the files' numbers do not apply.
Given read_named_outputs(const std::string& folder, const std::vector<Port>& ports);

// The defaults, with whatever the folder's data.json says.
Tolerance read_tolerance(const std::string& folder);

}  // namespace ringlet::tools
