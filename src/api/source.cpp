#include "api/source.hpp"

#include <map>

#include "onnx/proto.hpp"

namespace ringlet {
namespace {

// A file this small is copied, and so may be overwritten at will, for no memory worth counting.
constexpr size_t largest_copied_file = 256 << 10;

onnx::Model read_durable_part(const Container& file, ThreadPool& threads) {
  const std::vector<size_t> models = file.find(tag::model);
  if (models.empty()) {
    fail(ErrorKind::invalid_model, "{} holds no model: it may be an entry of a cache",
         file.subject());
  }
  const std::vector<size_t> weights = file.find(tag::weight);
  file.check(models, threads);
  file.check(weights, threads);
  onnx::ExternalData external;
  for (const size_t number : weights) {
    external.provide(std::to_string(number), file.sections()[number].content);
  }
  return onnx::read_model(file.sections()[models.front()].content, external, file.subject());
}

}  // namespace

Source::Source(Bytes bytes, onnx::ExternalData external, std::string subject, ThreadPool& threads)
    : external_(std::move(external)), subject_(std::move(subject)) {
  if (bytes.owner == nullptr || bytes.view.size() <= largest_copied_file) {
    bytes = Bytes::copy_of(bytes.view);
  }
  if (Container::is_one(bytes.view)) {
    container_.emplace(bytes, subject_, threads);
  } else {
    proto_ = std::move(bytes);
  }
}

Source Source::of_file(const std::string& path, ThreadPool& threads) {
  return {map_file(path, ErrorKind::invalid_model), onnx::ExternalData::beside(path), quote(path),
          threads};
}

Source Source::of_bytes(const Bytes& bytes, ThreadPool& threads) {
  return {bytes, onnx::ExternalData(), "the data", threads};
}

std::vector<Bytes> Source::files() const {
  std::vector<Bytes> all = external_.files();
  all.push_back(container_ ? container_->bytes() : proto_);
  return all;
}

onnx::Model Source::read(ThreadPool& threads) {
  if (model_) return *model_;
  for (const Bytes& file : files()) require_unchanged(file);
  onnx::Model model = container_ ? read_durable_part(*container_, threads)
                                 : onnx::read_model(proto_, external_, subject_);
  release_pages();
  return model;
}

void Source::release_pages() const {
  for (const Bytes& file : files()) ringlet::release_pages(file);
}

onnx::Model read_source_file(const std::string& path) {
  const std::shared_ptr<ThreadPool> caller_alone = make_thread_pool(1);
  return Source::of_file(path, *caller_alone).read(*caller_alone);
}

std::vector<Section> source_sections(const onnx::Model& model) {
  std::vector<Section> sections(1);
  std::map<std::pair<const char*, size_t>, size_t> numbers;  // Weights may share their data.
  std::string proto = onnx::write_model(model, [&](const Bytes& weight) {
    const auto [entry, is_new] =
        numbers.try_emplace({weight.view.data(), weight.view.size()}, sections.size());
    if (is_new) sections.push_back({tag::weight, weight, true});
    return std::to_string(entry->second);
  });
  sections.front() = {tag::model, Bytes::of(std::move(proto)), true};
  return sections;
}

}  // namespace ringlet
