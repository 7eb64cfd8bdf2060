// The programs that give only some of a model's outputs. Each is cut from the whole one, by the
// first run that asks for it.
#pragma once

#include <functional>
#include <list>
#include <memory>

#include "api/model.hpp"
#include "runtime/program.hpp"
#include "support/threads/fork_safe_mutex.hpp"

namespace ringlet {

class Selections {
 public:
  using Program = std::shared_ptr<const runtime::Program>;
  using MakeProgram = std::function<Program(runtime::LinkedProgram)>;

  Selections(Program whole, MakeProgram make) : whole_(std::move(whole)), make_(std::move(make)) {}

  Program find(const Selection& wanted);

 private:
  Program whole_;
  MakeProgram make_;
  ForkSafeMutex mutex_;
  std::list<std::pair<Selection, Program>> recent_;
};

}  // namespace ringlet
