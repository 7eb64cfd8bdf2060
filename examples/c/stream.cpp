// Feeds numbers one at a time to a recurrent model: stream MODEL < NUMBERS
//
// The model takes x and h, and gives y and next_h. All are float32, and x and y have shape [1, 1].
#include <algorithm>
#include <iostream>
#include <ringlet/ringlet.hpp>

int main(int count, char** words) try {
  if (count != 2) {
    std::cerr << "usage: stream MODEL < NUMBERS\n";
    return 2;
  }
  const ringlet::Model model = ringlet::Model::load(words[1], {{"threads", "1"}});

  // The state starts as zeros of its declared shape, with 1 for any extent that is not fixed.
  const RingletPort* h = model.inputs()[model.input_index("h")];
  std::vector<int64_t> shape;
  size_t size = 1;
  for (int axis = 0; axis < h->rank; ++axis) {
    size *= static_cast<size_t>(shape.emplace_back(std::max<int64_t>(h->shape[axis].extent, 1)));
  }
  const std::vector<float> zeros(size);
  ringlet::Stream stream(model, {{"next_h", "h"}}, {{"h", ringlet::Tensor(zeros.data(), shape)}});

  for (float x = 0; std::cin >> x;) {
    const ringlet::Values outputs = stream.run({{"x", ringlet::Tensor(&x, {1, 1})}});
    std::cout << *outputs.at("y").tensor().data<float>() << "\n";
  }
} catch (const ringlet::Error& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}
