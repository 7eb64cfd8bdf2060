#include "api/constants.hpp"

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

void own_constants(ir::Function& function) {
  std::map<const char*, Bytes> copies;  // By the start of the original.
  for (const Bytes& block : constant_blocks(function, borrows_numbers)) {
    copies[block.view.data()] = Bytes::copy_of(block.view);
  }
  for_each_tensor(function, [&](Tensor& tensor) {
    if (borrows_numbers(tensor)) {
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
