// The memory and the time that one run, or one compilation, may take.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

namespace ringlet {

// While one lives, it governs what allocate_bytes() gives to its thread, in place of any earlier,
// and to the workers that do its tasks.
class Budget {
 public:
  // For a run. Zero sets no limit.
  Budget(int64_t bytes, double seconds);
  // For a compilation. It has no limit until the weights are known.
  static Budget for_compiling() { return {}; }
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  // Puts a worker under its caller's budget for the length of a job.
  class Guest {
   public:
    explicit Guest(Budget* host);
    Guest(const Guest&) = delete;
    Guest& operator=(const Guest&) = delete;
    ~Guest();

   private:
    Budget* outer_;
    bool was_guest_;
  };

  static Budget* current();
  static Budget* of_run();  // Null unless this thread is in a run that has a limit.
  static void note_weights(int64_t bytes);

  // These apply to this thread's budget, if it has one.
  static void check_time();
  static bool has_room(int64_t bytes);
  static void require_room(int64_t count, int64_t bytes_each);  // For a while, and uncounted.

  bool limits_time() const { return seconds_ > 0; }
  bool limits_memory() const { return spent_ != nullptr; }
  // Counts memory from allocate_bytes() that an earlier run left, and that nothing else holds.
  void adopt(const std::shared_ptr<std::byte>& memory) const;
  std::function<void()> free_spare_memory;  // The last resort before the limit is an error.

  // Frees memory from allocate_bytes(), and gives it back to the budget that it was counted in.
  struct Refund {
    std::shared_ptr<std::atomic<int64_t>> spent;
    int64_t bytes = 0;
    void operator()(std::byte* memory) const;
  };
  static Refund charge(int64_t bytes);

 private:
  Budget();
  void limit_memory(int64_t bytes);

  Budget* outer_;
  bool is_for_run_ = false;
  int64_t bytes_ = 0;
  std::shared_ptr<std::atomic<int64_t>> spent_;  // Memory may be freed later, and on any thread.
  double seconds_ = 0;
  double deadline_ = 0;
};

// A count of bytes as a user writes it: 1000000, 512M, 1.5GB or 2GiB. Each unit is 1024 of the
// last.
int64_t parse_byte_size(std::string_view text);

}  // namespace ringlet
