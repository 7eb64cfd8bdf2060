#include "provider/exec/ledger.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <fstream>
#include <map>

#include "provider/exec/stand_in.hpp"
#include "support/files/descriptor.hpp"
#include "support/threads/fork_safe_mutex.hpp"

namespace ringlet::provider {
namespace {

std::string report_folder() {
  const char* folder = std::getenv(folder_variable);
  return folder != nullptr ? folder : "/dev/null";
}

// It is in plain memory if the process has outlived the command, or the disk is full.
Record* new_record() {
  constexpr std::string_view suffix = ".records";
  std::string path = fmt::format("{}/XXXXXX{}", report_folder(), suffix);
  const Descriptor file(mkostemps(path.data(), suffix.size(), O_CLOEXEC));
  if (file.is_open() && posix_fallocate(file.number(), 0, sizeof(Record)) == 0) {
    void* memory =
        mmap(nullptr, sizeof(Record), PROT_READ | PROT_WRITE, MAP_SHARED, file.number(), 0);
    if (memory != MAP_FAILED) return new (memory) Record{};
  }
  return new Record{};
}

}  // namespace

Record& record_of(const std::string& name, int64_t nodes, int64_t claimed,
                  const std::string& reasons) {
  // Applications make and release sessions in their own static destructors.
  static auto& records = *new std::map<std::string, Record*>;
  static ForkSafeMutex mutex;
  const std::scoped_lock lock(mutex);
  Record*& record = records[fmt::format("{} {} {} {}", quote(name), nodes, claimed, reasons)];
  if (record == nullptr) {
    record = new_record();
    record->nodes = nodes;
    record->claimed = claimed;
    write_text(record->name, name);
    write_text(record->reasons, reasons);
  }
  return *record;
}

void write_text(std::span<char> field, std::string_view text) {
  field[text.copy(field.data(), field.size() - 1)] = '\0';
}

void note_for_report(const char* cause) noexcept {
  std::ofstream(fmt::format("{}/native{}.note", report_folder(), getpid()))
      << program_invocation_name << " cannot load Ringlet: " << cause;
}

}  // namespace ringlet::provider
