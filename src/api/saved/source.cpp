#include "api/saved/source.hpp"

#include <algorithm>
#include <map>

#include "api/adaptation.hpp"
#include "api/saved/constants.hpp"
#include "onnx/edit/editing.hpp"
#include "onnx/proto/proto.hpp"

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

template <class AnyModel, class Visit>
void for_each_weight(AnyModel& model, const Visit& visit) {
  if (!model) return;
  onnx::for_each_graph(model->graph, [&](auto& graph) {
    for (auto& initializer : graph.initializers) visit(initializer.value);
  });
}

}  // namespace

Source::Source(Bytes bytes, onnx::ExternalData external, std::string subject, ThreadPool& threads)
    : external_(std::move(external)), subject_(std::move(subject)) {
  if (const std::string* path = mapped_path(bytes)) path_ = *path;
  if (bytes.owner == nullptr || bytes.view.size() <= largest_copied_file) {
    ringlet::require_unchanged(std::exchange(bytes, Bytes::copy_of(bytes.view)));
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
  for_each_weight(
      model_, [](const Tensor& weight) { ringlet::require_unchanged(Bytes::spanned_by(weight)); });
  if (model_) return *model_;
  require_unchanged();
  onnx::Model model = container_ ? read_durable_part(*container_, threads)
                                 : onnx::read_model(proto_, external_, subject_);
  release_pages();
  return model;
}

std::vector<std::string> Source::paths() const {
  std::vector<std::string> all;
  if (!path_.empty()) all.push_back(path_);
  for (const Bytes& file : external_.files()) {
    if (const std::string* path = mapped_path(file)) all.push_back(*path);
  }
  return all;
}

void Source::require_unchanged() const {
  for (const Bytes& file : files()) ringlet::require_unchanged(file);
}

void Source::copy_to_memory(ThreadPool& threads) {
  const auto owned = [&](const Bytes& file) {
    if (mapped_path(file) == nullptr) return file;
    Bytes copy = copy_in_parallel(file, threads);
    ringlet::require_unchanged(file);
    return copy;
  };
  for (const auto& [location, file] : external_.by_location()) {
    external_.provide(location, owned(file));
  }
  proto_ = owned(proto_);
  if (container_) container_ = Container(owned(container_->bytes()), subject_, threads);
}

size_t Source::bytes_in_memory() const {
  size_t total = 0;
  const auto add = [&](const Bytes& bytes) {
    if (mapped_path(bytes) == nullptr) total += bytes.view.size();
  };
  std::ranges::for_each(files(), add);
  for_each_weight(model_, [&](const Tensor& weight) { add(Bytes::spanned_by(weight)); });
  return total;
}

bool Source::borrows_weights() const {
  bool borrows = false;
  for_each_weight(model_,
                  [&](const Tensor& weight) { borrows |= !weight.owner && weight.size() > 0; });
  return borrows;
}

void Source::own_weights() {
  for_each_weight(model_, [](Tensor& weight) {
    if (!weight.owner) weight = weight.clone();
  });
}

void Source::release_pages() const {
  for (const Bytes& file : files()) ringlet::release_pages(file);
}

onnx::Model read_source_file(const std::string& path, onnx::Adaptation& adaptation) {
  const std::shared_ptr<ThreadPool> caller_alone = make_thread_pool(1);
  Source source = Source::of_file(path, *caller_alone);
  if (const Container* file = source.container()) adopt_sections(*file, adaptation, *caller_alone);
  return source.read(*caller_alone);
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
