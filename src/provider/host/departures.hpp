// Where the host's CPU kernels depart from the standard. An application was built on their answers,
// so Ringlet gives the same ones, or leaves the node to them.
#pragma once

#include "provider/host/graph_reader.hpp"

namespace ringlet::provider {

// For a departure that hangs on what is known only when run: has the importer follow the host.
void follow_host(onnx::Node& node);

// For one that a node itself shows: what the host does its own way. Empty if there is nothing.
std::string_view departure_in(const OrtNode& node, GraphReader& reader);

}  // namespace ringlet::provider
