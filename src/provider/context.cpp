#include "provider/context.hpp"

#include <limits>
#include <tuple>

namespace ringlet::provider {
namespace {

constexpr const char* context_operator = "EPContext";
constexpr const char* context_domain = "com.microsoft";

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

// Of the EPContext model that is being written. Empty if it goes from memory to memory.
std::string saved_model_path(const OrtGraph& graph, const Settings& settings) {
  if (!settings.context_path.empty()) return settings.context_path;
  return ask(ort().Graph_GetModelPath, &graph);
}

std::vector<const char*> c_strings(const std::vector<std::string>& names) {
  std::vector<const char*> pointers;
  for (const std::string& name : names) pointers.push_back(name.c_str());
  return pointers;
}

class AttributeList {
 public:
  void add_integer(const char* name, int64_t value) { add(name, &value, 1, ORT_OP_ATTR_INT); }

  void add_text(const char* name, std::string_view text) {
    if (text.size() > std::numeric_limits<int>::max()) {
      fail(ErrorKind::invalid_input,
           "a compiled model of {} bytes is too large to embed; set ep.context_embed_mode to 0",
           text.size());
    }
    add(name, text.data(), static_cast<int>(text.size()), ORT_OP_ATTR_STRING);
  }

  OrtNode* make_node(const char* name, const Claim& claim) {
    std::vector<OrtOpAttr*> pointers;
    for (const Owned<OrtOpAttr>& attribute : attributes_) pointers.push_back(attribute.get());
    std::vector<const char*> inputs = c_strings(claim.inputs);
    for (const std::string& constant : claim.kept_constants) inputs.push_back(constant.c_str());
    const std::vector<const char*> outputs = c_strings(claim.outputs);
    OrtNode* node = nullptr;
    check(ort().GetModelEditorApi()->CreateNode(
        context_operator, context_domain, name, inputs.data(), inputs.size(), outputs.data(),
        outputs.size(), pointers.data(), pointers.size(), &node));
    // The host has released each one that it took, and left null in its place.
    for (size_t i = 0; i < pointers.size(); ++i) {
      if (pointers[i] == nullptr) std::ignore = attributes_[i].release();
    }
    return node;
  }

 private:
  void add(const char* name, const void* data, int length, OrtOpAttrType type) {
    attributes_.push_back(
        create(ort().ReleaseOpAttr, ort().CreateOpAttr, name, data, length, type));
  }

  std::vector<Owned<OrtOpAttr>> attributes_;
};

}  // namespace

bool is_our_context(const OrtNode& node) {
  if (operator_of(node) != context_operator || domain_of(node) != context_domain) return false;
  const std::optional<onnx::Attribute> source = find_attribute(node, "source");
  return source && source->strings == std::vector<std::string>{provider_name};
}

Model load_context(const OrtGraph& graph, const Settings& settings) {
  const OrtNode& node = *nodes_in(graph).at(0);
  std::optional<onnx::Attribute> content = find_attribute(node, "ep_cache_context");
  if (!content || content->strings.size() != 1) {
    fail(ErrorKind::invalid_model, "{} has no ep_cache_context", title_of(node));
  }
  const Options options = seeded_options(settings, name_of(outputs_of(node).at(0)));
  const std::optional<onnx::Attribute> mode = find_attribute(node, "embed_mode");
  if (!mode || mode->integers != Dims{0}) {
    return Model::load_bytes(Bytes::of(std::move(content->strings[0])), options);
  }
  std::string path = ask(ort().Graph_GetModelPath, &graph);
  if (path.empty()) path = settings.context_path;
  if (path.empty()) {
    fail(ErrorKind::invalid_model,
         "{} is in the file {}, so load the model by its path or set ep.context_file_path",
         title_of(node), quote(content->strings[0]));
  }
  const Bytes file = onnx::ExternalData::beside(path).open(content->strings[0]);
  return Model::load_bytes(file, options);
}

OrtNode* save_context(const OrtGraph& graph, const OrtNode& fused, const Claim& claim,
                      int64_t serial, const Settings& settings) {
  const Model& model = claim.region->model();
  const std::string path = saved_model_path(graph, settings);
  const bool embeds = settings.embeds_context || path.empty();
  AttributeList attributes;
  if (embeds) {
    attributes.add_text("ep_cache_context", model.serialise());
  } else {
    const std::string folder = folder_of(path);
    std::string stem = path.substr(folder.size());
    if (stem.ends_with(".onnx")) stem.resize(stem.rfind('.'));
    const std::string file = fmt::format("{}_{}.ringlet", stem, serial);
    model.save(folder + file);
    attributes.add_text("ep_cache_context", file);
  }
  const char* name = ask(ort().Node_GetName, &fused);
  attributes.add_integer("embed_mode", embeds ? 1 : 0);
  attributes.add_integer("main_context", 1);
  attributes.add_text("source", provider_name);
  attributes.add_text("partition_name", settings.context_prefix + name);
  return attributes.make_node(name, claim);
}

}  // namespace ringlet::provider
