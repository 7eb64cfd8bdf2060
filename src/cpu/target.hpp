// The CPU target.
#pragma once

#include <memory>

#include "lower/target.hpp"

namespace ringlet::passes {
class Ranges;
}

namespace ringlet::cpu {

class CpuTarget final : public lower::Target {
 public:
  // The precision int8 reads the ranges, and calibrate widens them. No other needs any.
  explicit CpuTarget(lower::Precision precision, std::shared_ptr<passes::Ranges> ranges = nullptr)
      : precision_(precision), ranges_(std::move(ranges)) {}

  void optimise(passes::Pipeline& pipeline, ThreadPool& threads) const override;
  runtime::Kernel kernel_for(const ir::Node& node) const override;
  runtime::Kernel copy_kernel(DType dtype, ir::Memory memory) const override;

 private:
  lower::Precision precision_;
  std::shared_ptr<passes::Ranges> ranges_;
};

const CpuTarget& target();  // For f32.

}  // namespace ringlet::cpu
