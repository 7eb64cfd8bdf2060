// What each kind of step does when it runs. Control flow is inline, as it is only a few
// instructions.
#pragma once

#include "runtime/frame.hpp"
#include "runtime/scalar_code.hpp"

namespace ringlet::runtime {

inline void execute(const step::Label& /*action*/, const Step& /*step*/, Frame& /*frame*/) {}

inline void execute(const step::Compute& action, const Step& /*step*/, Frame& frame) {
  run_scalar_code(action.code, frame.registers());
}

[[noreturn]] void fail_check(const step::Check& action, Frame& frame);

inline void execute(const step::Check& action, const Step& /*step*/, Frame& frame) {
  if (frame[action.condition] == 0) fail_check(action, frame);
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
  const bool again = frame[action.again] != 0;
  if (++frame[action.iteration] < frame[action.count] && again) frame.jump(action.target);
}

// launch.cpp
void execute(const step::Launch& action, const Step& step, Frame& frame);

// append.cpp
void execute(const step::Append& action, const Step& step, Frame& frame);

// value_steps.cpp
void execute(const step::Transfer& action, const Step& step, Frame& frame);
void execute(const step::Release& action, const Step& step, Frame& frame);
void execute(const step::StartRows& action, const Step& step, Frame& frame);
void execute(const step::AppendRow& action, const Step& step, Frame& frame);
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
