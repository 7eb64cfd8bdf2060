// The options `outputs` and `shapes` as text, and how they and the custom operators are stored.
#pragma once

#include <string>
#include <vector>

#include "api/saved/container.hpp"
#include "onnx/edit/adapt.hpp"

namespace ringlet {

// As in "scores,boxes" and "x=[batch,3,?,224],mask=1x128". A backslash escapes the next character.
std::vector<std::string> parse_outputs(std::string_view text);
onnx::InputShapes parse_shapes(std::string_view text);

// What it adds to the key of a compiled model.
std::string key_of(const onnx::Adaptation& adaptation);

// A file keeps all but the callbacks.
void add_sections(std::vector<Section>& sections, const onnx::Adaptation& adaptation);
// Adds what the file was saved with, wherever the caller has not said otherwise.
void adopt_sections(const Container& file, onnx::Adaptation& adaptation, ThreadPool& threads);

}  // namespace ringlet
