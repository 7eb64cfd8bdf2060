// What each kind of step does when it runs. Control flow is inline, as it is only a few
// instructions.
#pragma once

#include "runtime/frame.hpp"

namespace ringlet::runtime {

inline void run_scalar_code(std::span<const ScalarInstruction> code, int64_t* registers) {
  using enum ScalarInstruction::Kind;
  for (const ScalarInstruction& instruction : code) {
    const int64_t a = registers[instruction.a];
    const int64_t b = registers[instruction.b];
    const int64_t c = registers[instruction.c];
    int64_t& result = registers[instruction.result];
    switch (instruction.kind) {
      case multiply_add:
        result = static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b) +
                                      static_cast<uint64_t>(c));
        break;
      case floor_div: result = ir::floor_quotient(a, b); break;
      case min: result = std::min(a, b); break;
      case max: result = std::max(a, b); break;
      case broadcast: result = a == 1 ? b : a; break;
      case less: result = static_cast<int64_t>(a < b); break;
      case equal: result = static_cast<int64_t>(a == b); break;
      case select: result = a != 0 ? b : c; break;
    }
  }
}

inline void execute(const step::Label& /*action*/, const Step& /*step*/, Frame& /*frame*/) {}

inline void execute(const step::Compute& action, const Step& /*step*/, Frame& frame) {
  run_scalar_code(action.code, frame.registers());
}

[[noreturn]] void fail_check(const step::Check& action, const int64_t* registers);

inline void execute(const step::Check& action, const Step& /*step*/, Frame& frame) {
  if (frame[action.condition] == 0) fail_check(action, frame.registers());
}

inline void execute(const step::Jump& action, const Step& /*step*/, Frame& frame) {
  frame.jump(action.target);
}

inline void execute(const step::JumpUnless& action, const Step& /*step*/, Frame& frame) {
  if (frame[action.condition] == 0) frame.jump(action.target);
}

inline void execute(const step::EnterLoop& action, const Step& /*step*/, Frame& frame) {
  frame[action.iteration] = 0;
  if (frame[action.count] <= 0) frame.jump(action.target);
}

inline void execute(const step::RepeatLoop& action, const Step& /*step*/, Frame& frame) {
  frame.poll();
  const bool continues = frame[action.continues] != 0;
  if (++frame[action.iteration] < frame[action.count] && continues) frame.jump(action.target);
}

// launch.cpp
void execute(const step::Launch& action, const Step& step, Frame& frame);

// write_cache.cpp
void execute(const step::WriteCache& action, const Step& step, Frame& frame);

// value_steps.cpp
void execute(const step::Transfer& action, const Step& step, Frame& frame);
void execute(const step::Release& action, const Step& step, Frame& frame);
void execute(const step::StartScanOutput& action, const Step& step, Frame& frame);
void execute(const step::AppendScanOutput& action, const Step& step, Frame& frame);
void execute(const step::ToHost& action, const Step& step, Frame& frame);
void execute(const step::FromScalars& action, const Step& step, Frame& frame);

// device_steps.cpp
void execute(const step::Move& action, const Step& step, Frame& frame);

// box_steps.cpp
void execute(const step::SequenceMake& action, const Step& step, Frame& frame);
void execute(const step::SequenceInsert& action, const Step& step, Frame& frame);
void execute(const step::SequenceErase& action, const Step& step, Frame& frame);
void execute(const step::SequenceAt& action, const Step& step, Frame& frame);
void execute(const step::SequenceJoin& action, const Step& step, Frame& frame);
void execute(const step::Length& action, const Step& step, Frame& frame);
void execute(const step::Retype& action, const Step& step, Frame& frame);
void execute(const step::Deferred& action, const Step& step, Frame& frame);

}  // namespace ringlet::runtime
