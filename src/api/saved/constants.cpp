#include "api/saved/constants.hpp"

#include <algorithm>
#include <map>

namespace ringlet {
namespace {

void for_each_tensor(ir::Function& function, const std::function<void(Tensor&)>& visit) {
  walk(function, [&](ir::Node& node) {
    for (const ir::Field& field : fields_of(node.op)) {
      if (Tensor* const* tensor = std::get_if<Tensor*>(&field.value)) visit(**tensor);
    }
  });
}

bool borrows_numbers(const Tensor& tensor) {
  return tensor.owner == nullptr && tensor.dtype != DType::string && tensor.size() > 0;
}

bool borrows_or_maps_numbers(const Tensor& tensor) {
  return borrows_numbers(tensor) ||
         (tensor.size() > 0 && mapped_path({{}, tensor.owner}) != nullptr);
}

}  // namespace

std::vector<Bytes> constant_blocks(ir::Function& function, bool (*is_chosen)(const Tensor&)) {
  std::multimap<const char*, std::pair<size_t, Bytes>> by_address;
  for_each_tensor(function, [&](const Tensor& tensor) {
    if (!is_chosen(tensor)) return;
    const Bytes block = Bytes::spanned_by(tensor);
    by_address.emplace(block.view.data(), std::pair(by_address.size(), block));
  });
  std::vector<Bytes> blocks(by_address.size());
  Bytes* last = nullptr;
  for (const auto& [start, entry] : by_address) {
    const auto& [position, block] = entry;
    if (last != nullptr && start < end_of(*last)) {
      last->view = {last->view.data(), std::max(end_of(*last), end_of(block))};
    } else {
      last = &(blocks[position] = block);
    }
  }
  std::erase_if(blocks, [](const Bytes& block) { return block.view.empty(); });
  return blocks;
}

Bytes copy_in_parallel(const Bytes& bytes, ThreadPool& threads) {
  constexpr int64_t piece_size = 2 << 20;
  const int64_t size = std::ssize(bytes.view);
  const std::shared_ptr<std::byte> memory = allocate_bytes(size);
  char* const copy = reinterpret_cast<char*>(memory.get());
  threads.run((size + piece_size - 1) / piece_size, [&](int64_t index, int /*worker*/) {
    const Bytes piece{bytes.view.substr(index * piece_size, piece_size), bytes.owner};
    piece.view.copy(copy + index * piece_size, piece_size);
    release_pages(piece);
  });
  return {{copy, bytes.view.size()}, memory};
}

void own_constants(ir::Function& function, bool stay_mapped, ThreadPool& threads) {
  const auto is_copied = stay_mapped ? borrows_numbers : borrows_or_maps_numbers;
  std::map<const char*, Bytes> copies;  // By the start of the original.
  for (const Bytes& block : constant_blocks(function, is_copied)) {
    copies[block.view.data()] = copy_in_parallel(block, threads);
  }
  for_each_tensor(function, [&](Tensor& tensor) {
    if (is_copied(tensor)) {
      const auto& [start, copy] = *std::prev(copies.upper_bound(tensor.as<char>()));
      tensor.data = reinterpret_cast<std::byte*>(const_cast<char*>(copy.view.data())) +
                    (tensor.as<char>() - start);
      tensor.owner = copy.owner;
    } else if (tensor.owner == nullptr && tensor.dtype == DType::string) {
      tensor = tensor.clone();
    }
  });
}

}  // namespace ringlet
