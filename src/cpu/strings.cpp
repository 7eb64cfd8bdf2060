// The kernels on strings. New characters go into the frame, and a token is a view of its text.
#include <algorithm>

#include "cpu/kernels.hpp"
#include "cpu/parallel.hpp"
#include "reference/spelling.hpp"
#include "reference/text.hpp"
#include "support/budget.hpp"

namespace ringlet::cpu {
namespace {

using TextSpan = std::span<const std::string_view>;

// In the units of task_count(): a byte takes an automaton or a tokeniser about 2 ns.
constexpr int64_t work_per_scanned_byte = 12;

TextSpan texts_of(const View& view) { return {view.as<std::string_view>(), size_t(view.size())}; }

int64_t bytes_in(TextSpan texts) {
  int64_t bytes = 0;
  for (const std::string_view text : texts) bytes += std::ssize(text);
  return bytes;
}

void join_texts(Call& call) {
  const TextSpan heads = texts_of(call.operands[0]), tails = texts_of(call.operands[1]);
  char* next = call.characters(bytes_in(heads) + bytes_in(tails));
  for (size_t i = 0; i < heads.size(); ++i) {
    char* end = std::ranges::copy(tails[i], std::ranges::copy(heads[i], next).out).out;
    call.results[0].as<std::string_view>()[i] = {std::exchange(next, end), end};
  }
}

void change_cases(Call& call, bool upper, bool ascii_only) {
  const TextSpan texts = texts_of(call.operands[0]);
  char* next = call.characters(bytes_in(texts));
  auto* out = call.results[0].as<std::string_view>();
  for (const std::string_view text : texts) {
    uint8_t all_bits = 0;
    for (const char letter : text) {
      all_bits |= letter;
      *next++ = reference::change_ascii_case(letter, upper);
    }
    *out++ = ascii_only || all_bits < 0x80 ? std::string_view(next - text.size(), next)
                                           : call.keep(reference::change_case(text, upper));
  }
}

void spell_elements(Call& call) {
  const View& x = call.operands[0];
  const int64_t size = size_of(x.dtype);
  reference::Spelling room;
  for (int64_t i = 0, count = x.size(); i < count; ++i) {
    call.results[0].as<std::string_view>()[i] =
        call.keep(reference::spell_number(x.dtype, x.data + i * size, room));
  }
}

void match_texts(Call& call, const Regex& pattern) {
  const TextSpan texts = texts_of(call.operands[0]);
  const int64_t count = std::ssize(texts);
  const int64_t work_each = (bytes_in(texts) / count + 1) * work_per_scanned_byte;
  for_ranges(*call.threads, count, work_each, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) call.results[0].as<bool>()[i] = pattern.matches(texts[i]);
  });
}

struct StringsKernel {
  ir::Strings op;
  std::optional<Regex> pattern;

  void prepare(const Call& /*call*/) {}

  void run(Call& call) const {
    using enum ir::StringFunction;
    if (pattern) return match_texts(call, *pattern);
    if (op.function == join) return join_texts(call);
    if (op.function == spell) return spell_elements(call);
    if (op.function != rank) return change_cases(call, op.function == upper, op.ascii_only);
    reference::rank_texts(texts_of(call.operands[0]), call.results[0].as<int64_t>());
  }
};

// Each task lists the tokens of its texts, since the result's width is known only after the last.
class TokeniseKernel {
 public:
  explicit TokeniseKernel(const ir::Tokenise& op) : tokeniser_(op), padding_(op.padding) {}

  void prepare(const Call& call) {
    const DimsView shape = call.operands[0].shape;
    shape_.assign(shape.begin(), shape.end());
    shape_.push_back(0);
  }

  void run(Call& call) {
    const TextSpan texts = texts_of(call.operands[0]);
    const int64_t count = std::ssize(texts);
    auto* counts = call.shape_result(1, call.operands[0].shape).as<int64_t>();
    const int64_t work = bytes_in(texts) * work_per_scanned_byte;
    const int64_t tasks = std::clamp<int64_t>(count, 1, task_count(*call.threads, work));
    if (std::ssize(lists_) < tasks) lists_.resize(tasks);
    call.threads->run(tasks, [&](int64_t task, int /*worker*/) {
      reference::Texts& tokens = lists_[task].tokens;
      tokens.clear();
      for (int64_t i = count * task / tasks; i < count * (task + 1) / tasks; ++i) {
        const size_t before = tokens.size(), capacity = tokens.capacity();
        tokeniser_.append_tokens(texts[i], tokens);
        counts[i] = static_cast<int64_t>(tokens.size() - before);
        if (tokens.capacity() > capacity) {
          Budget::require_room(std::ssize(tokens), 2 * sizeof(std::string_view));
        }
      }
    });

    const int64_t most = count > 0 ? *std::max_element(counts, counts + count) : 0;
    shape_.back() = most;
    auto* out = call.shape_result(0, shape_).as<std::string_view>();
    const std::string_view padding = call.keep(padding_);
    for (int64_t task = 0; task < tasks; ++task) {
      const std::string_view* next = lists_[task].tokens.data();
      for (int64_t i = count * task / tasks; i < count * (task + 1) / tasks; ++i) {
        out = std::fill_n(std::copy_n(next, counts[i], out), most - counts[i], padding);
        next += counts[i];
      }
    }
  }

 private:
  struct alignas(64) List {  // Two tasks never write to one cache line.
    reference::Texts tokens;
  };

  reference::Tokeniser tokeniser_;
  std::string padding_;
  Dims shape_;
  std::vector<List> lists_;
};

}  // namespace

Kernel tuned_kernel(const ir::Strings& op, const ir::Node& node) {
  StringsKernel state{op};
  if (op.function == ir::StringFunction::match) state.pattern.emplace(op.pattern);
  return make_kernel("strings", std::move(state),
                     std::vector(node.operands().size(), Needs::dense));
}

Kernel tuned_kernel(const ir::Tokenise& op, const ir::Node& /*node*/) {
  return make_kernel("tokenise", TokeniseKernel(op), {Needs::dense});
}

}  // namespace ringlet::cpu
