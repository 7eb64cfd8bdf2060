#include "lower/emitter.hpp"

#include <algorithm>

#include "support/files/files.hpp"

namespace ringlet::lower {
namespace {

// A larger constant that repeats its elements is expanded when run rather than kept expanded.
constexpr int64_t max_expanded_bytes = 1 << 16;

bool satisfies(const Layout& layout, const ir::Shape& shape, Needs needs) {
  if (needs == Needs::any_strides || shape.empty()) return true;
  if (needs == Needs::unit_last_stride) return shape.back() == 1 || layout.strides.back() == 1;
  return layout.is_dense(shape);
}

// The same elements with the same strides, in aligned memory.
Tensor aligned_copy(const Tensor& tensor) {
  const Bytes source = Bytes::spanned_by(tensor);
  const Bytes copy = Bytes::copy_of(source.view);
  release_pages(source);
  char* first = const_cast<char*>(copy.view.data()) + (tensor.as<char>() - source.view.data());
  return {tensor.dtype, tensor.shape, tensor.strides, reinterpret_cast<std::byte*>(first),
          copy.owner};
}

// The runtime reserves a step's result before it calls the kernel.
struct Reserve {
  void prepare(const Call& /*call*/) {}
  void run(Call& /*call*/) {}
};

}  // namespace

Emitter::Emitter(const Target& target, KvCaches caches)
    : target_(target), caches_(std::move(caches)) {
  unlinked_.scopes.emplace_back();
  open_.push_back({nullptr, 0});
}

void Emitter::emit(Action action, std::vector<Access> reads, std::vector<Access> writes) {
  unlinked_.steps.push_back({nullptr, std::move(reads), std::move(writes), std::move(action),
                             origins, open_.back().number});
}

void Emitter::launch(Kernel kernel, std::vector<Access> reads, std::vector<Access> writes,
                     std::string_view primitive) {
  step::Launch action{
      .kernel = std::move(kernel), .state = unlinked_.plan.launch_count++, .primitive = primitive};
  action.scalars = scalars_.of(std::exchange(action.kernel.scalars, {}));
  action.binds = std::ranges::any_of(writes, [](auto& write) { return !write.bound_axes.empty(); });

  Registers& watched = action.watched = action.scalars;
  const auto watch = [&](const std::vector<Access>& accesses) {
    for (const Access& each : accesses) {
      watched.insert(watched.end(), each.shape.begin(), each.shape.end());
      watched.insert(watched.end(), each.strides.begin(), each.strides.end());
    }
  };
  watch(reads);
  if (!action.binds) watch(writes);
  std::erase_if(watched, [&](Register home) { return scalars_.is_constant(home); });
  std::ranges::sort(watched);
  watched.erase(std::ranges::unique(watched).begin(), watched.end());
  emit(std::move(action), std::move(reads), std::move(writes));
}

void Emitter::mark_loop_entry() {
  emit(step::Label{new_label()});
  before_loop_ = std::prev(unlinked_.steps.end());
}

void Emitter::enter_scope(const ir::Region& region, Scope scope) {
  scope.parent = open_.back().number;
  open_.push_back({&region, static_cast<int32_t>(unlinked_.scopes.size()),
                   scope.repeats ? before_loop_ : std::nullopt});
  unlinked_.scopes.push_back(scope);
}

void Emitter::leave_scope() {
  const int32_t end = unlinked_.scopes[open_.back().number].end;
  open_.pop_back();
  emit(step::Label{end});
}

Registers Emitter::new_registers(size_t count) {
  Registers homes;
  while (homes.size() < count) homes.push_back(scalars_.add_register());
  return homes;
}

void Emitter::bind(const ir::Extents& symbols, const Registers& homes,
                   std::span<const Access> writes) {
  const auto has_row_stride = [](const Access& write) { return write.row_axis > 0; };
  if (symbols.empty() && std::ranges::none_of(writes, has_row_stride)) return;
  emit(step::Compute{});
  scalars_.open_block(std::get<step::Compute>(unlinked_.steps.back().action).code);
  for (size_t i = 0; i < symbols.size(); ++i) scalars_.bind(symbols[i], homes[i]);
  for (const Access& write : writes) {
    if (has_row_stride(write)) scalars_.bind(row_strides_.at(write.row_stride), write.row_stride);
  }
}

int32_t Emitter::add_storage(Storage storage) {
  storage.scope = open_.back().number;
  unlinked_.storages.push_back(std::move(storage));
  return static_cast<int32_t>(unlinked_.storages.size() - 1);
}

Emitter::Location Emitter::add_constant(const Tensor& tensor, const ir::Value* value) {
  return {add_storage({.on_device = is_on_device(value), .constant = tensor}),
          {0, ir::shape_of(tensor.strides)}};
}

void Emitter::define_constant(const ir::Value* value, const Tensor& tensor) {
  Location& location = locations_[value] = add_constant(tensor, value);
  if (value->made_by<ir::Packed>() != nullptr) location.layout = Layout::dense(value->shape());
}

void Emitter::define_view(const ir::Node& view) {
  Location source = locations_.at(view.operand(0));
  std::optional<Layout> layout = layout_of_view(view, source.layout);
  if (!layout) {
    source = dense_copy(view.operand(0));
    layout = Layout::dense(view.result()->shape());
  }
  locations_[view.result()] = {source.storage, *std::move(layout)};
}

Access Emitter::define(const ir::Value* value, int32_t storage, const ir::Extents& bound,
                       const Registers& homes) {
  Access write{.slot = storage,
               .is_boxed = !value->type.is_plain(),
               .on_device = is_on_device(value),
               .dtype = value->dtype()};
  const Location& location =
      locations_[value] = {storage, write.is_boxed ? Layout() : Layout::dense(value->shape())};
  if (write.is_boxed) return write;
  for (const ir::Extent& extent : value->shape()) {
    const auto symbol = extent.is_symbol() ? std::ranges::find(bound, extent) : bound.end();
    if (symbol != bound.end()) write.bound_axes.push_back(static_cast<int32_t>(write.shape.size()));
    write.shape.push_back(symbol != bound.end() ? homes[symbol - bound.begin()]
                                                : scalars_.of(extent));
  }
  if (write.bound_axes.empty()) write.strides = scalars_.of(location.layout.strides);
  return write;
}

Access Emitter::receive(const ir::Value* value, int32_t storage, const ir::Extents& bound,
                        const Registers& homes) {
  Access write = define(value, storage, bound, homes);
  const int32_t axis = cache_axis(value).value_or(0);
  if (axis > 0 && product(std::span(value->shape()).first(axis)) != 1) {
    write.row_axis = axis;
    write.row_stride = scalars_.add_register();
    define_rows(value, storage, write);
  }
  return write;
}

void Emitter::define_rows(const ir::Value* value, int32_t storage, const Access& write) {
  const ir::Extent& row_stride = row_strides_[write.row_stride] = ir::Extent::symbol(ir::Range{});
  locations_[value] = {storage, Layout::rows(value->shape(), write.row_axis, row_stride)};
}

Access Emitter::compute(const ir::Value* value, const ir::Extents& bound, const Registers& homes) {
  Access write = define(value, add_storage({.on_device = is_on_device(value)}), bound, homes);
  unlinked_.storages[write.slot].bytes =
      write.bound_axes.empty() ? scalars_.of(product(value->shape()) * size_of(value->dtype()))
                               : write.shape[write.bound_axes.front()];
  return write;
}

Emitter::Location Emitter::locate(const Columns& place) {
  if (locations_.find(place.whole) == nullptr) {
    Kernel kernel = Kernel::of(Reserve{});
    kernel.name = "reserve";
    launch(std::move(kernel), {}, {compute(place.whole)});
  }
  Location location = locations_.at(place.whole);
  location.layout.offset = place.first;
  return location;
}

Access Emitter::compute_in(const ir::Value* value, const Columns& place) {
  const Location location = locate(place);
  Access write = access(value, locations_[value] = location);
  write.is_part = true;
  return write;
}

void Emitter::copy_to(const ir::Value* value, const Columns& place) {
  Access write = access(value, locate(place));
  write.is_part = true;
  launch(target_.copy_kernel(value->dtype(), value->type.memory), {read(value, Needs::any_strides)},
         {write});
}

Access Emitter::read(const ir::Value* value, Needs needs) {
  return access(value, locate(value, needs));
}

Access Emitter::read_rows(const ir::Value* value, int32_t axis) {
  if (axis == 0) return read(value);
  const ir::Shape& shape = value->shape();
  std::optional<ir::Extent> row_stride;
  if (caches_.contains(value)) row_stride = locations_.at(value).layout.row_stride(shape, axis);
  Access rows = read(value, row_stride ? Needs::any_strides : Needs::dense);
  rows.row_axis = axis;
  rows.row_stride = scalars_.of(row_stride.value_or(product(std::span(shape).subspan(axis))));
  return rows;
}

std::optional<int32_t> Emitter::cache_axis(const ir::Value* value) const {
  const auto found = caches_.find(value);
  return found != caches_.end() ? std::optional(found->second) : std::nullopt;
}

bool Emitter::is_in_loop() const {
  return std::ranges::any_of(open_, [](const OpenScope& scope) { return scope.entry.has_value(); });
}

Access Emitter::access(const ir::Value* value, const Location& location) {
  Access read{.slot = location.storage,
              .is_boxed = !value->type.is_plain(),
              .on_device = is_on_device(value),
              .dtype = value->dtype()};
  if (read.is_boxed) return read;
  read.offset = scalars_.of(location.layout.offset * size_of(value->dtype()));
  read.shape = scalars_.of(value->shape());
  read.strides = scalars_.of(location.layout.strides);
  return read;
}

Emitter::Location Emitter::locate(const ir::Value* value, Needs needs) {
  const Location& location = locations_.at(value);
  if (!value->type.is_plain()) return location;
  if (!satisfies(location.layout, value->shape(), needs)) return dense_copy(value);
  // Uploading aligns a constant.
  if (needs != Needs::dense_bytes && !is_on_device(value)) align(location.storage);
  return location;
}

void Emitter::align(int32_t storage) {
  std::optional<Tensor>& constant = unlinked_.storages[storage].constant;
  if (constant && !constant->is_aligned() && constant->size() > 0)
    constant = aligned_copy(*constant);
}

// The copy is made outside every loop that the value does not change in.
Emitter::Location Emitter::dense_copy(const ir::Value* value) {
  for (const OpenScope& scope : open_) {
    const auto found = scope.dense_copies.find(value);
    if (found != scope.dense_copies.end()) return found->second;
  }
  const Tensor* constant = constant_of(value);
  if (constant != nullptr &&
      (constant->bytes() <= max_expanded_bytes || std::ranges::count(constant->strides, 0) == 0)) {
    const Tensor copy = constant->clone();
    release_pages(*constant);
    return open_.front().dense_copies[value] = add_constant(copy, value);
  }

  const Access source = read(value, Needs::any_strides);
  const ir::Extent bytes = product(value->shape()) * size_of(value->dtype());
  const Location copy{add_storage({.on_device = is_on_device(value), .bytes = scalars_.of(bytes)}),
                      Layout::dense(value->shape())};
  launch(target_.copy_kernel(value->dtype(), value->type.memory), {source}, {access(value, copy)});

  const auto step = std::prev(unlinked_.steps.end());
  // A transpose moves nothing when an axis has one element, as a decoder's sequence has. On a
  // device that saves a launch.
  const auto is_constant = [](const ir::Extent& extent) { return extent.is_constant(); };
  std::get<step::Launch>(step->action).may_share =
      is_on_device(value) && !std::ranges::all_of(value->shape(), is_constant);
  size_t home = open_.size() - 1;
  for (size_t depth = home; depth > 0 && open_[depth].region != &value->region(); --depth) {
    const std::optional<Position>& entry = open_[depth].entry;
    if (!entry) continue;
    home = depth - 1;
    step->scope = unlinked_.storages[copy.storage].scope = open_[home].number;
    unlinked_.steps.splice(*entry, unlinked_.steps, step);
  }
  return open_[home].dense_copies[value] = copy;
}

UnlinkedProgram Emitter::finish(std::vector<Access> inputs, std::vector<Access> outputs) {
  unlinked_.plan.inputs = std::move(inputs);
  unlinked_.plan.outputs = std::move(outputs);
  unlinked_.plan.registers = scalars_.first_values();
  unlinked_.typical_registers = scalars_.typical_values();
  return std::move(unlinked_);
}

}  // namespace ringlet::lower
