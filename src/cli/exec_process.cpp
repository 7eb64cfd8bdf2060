// Runs a command so that, to whoever started this process, it seems to be this process.
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <system_error>

#include "cli/exec.hpp"
#include "cli/report.hpp"

namespace ringlet::cli {
namespace {

// What a shell gives for a program that it cannot run, and for one that it cannot find.
constexpr int cannot_run_status = 126;
constexpr int not_found_status = 127;

sigset_t set_of(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

// This process has one thread, so its child may allocate.
[[noreturn]] void become(const std::vector<std::string>& words, const Variables& variables) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // The one signal that cannot be passed on.
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> pointers;
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  execvp(pointers[0], pointers.data());
  const int cause = errno;
  note(fmt::format("error: cannot run {}: {}", quote(words[0]), std::strerror(cause)));
  _exit(cause == ENOENT ? not_found_status : cannot_run_status);
}

// A terminal signals the child itself, except that it hangs up on the session's leader alone.
bool should_pass_on(const siginfo_t& signal, pid_t child) {
  if (signal.si_code == SI_KERNEL) return signal.si_signo == SIGHUP && getsid(0) == getpid();
  return signal.si_pid != child;
}

}  // namespace

int run_command(const std::vector<std::string>& words, const Variables& variables) {
  const sigset_t awaited = set_of(
      {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGPIPE});
  sigset_t inherited;
  sigprocmask(SIG_BLOCK, &awaited, &inherited);
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);  // Ignoring it would discard the status.
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  if (child == 0) {
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &inherited, nullptr);
    become(words, variables);
  }
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t signal{};
    if (sigwaitinfo(&awaited, &signal) < 0 || signal.si_signo == SIGCHLD) continue;
    if (should_pass_on(signal, child)) kill(child, signal.si_signo);
  }
  return status;
}

void end_like(int status) {
  if (!WIFSIGNALED(status)) std::exit(WEXITSTATUS(status));
  const int signal = WTERMSIG(status);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(signal, SIG_DFL);
  const sigset_t only = set_of({signal});
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  std::raise(signal);
  std::exit(128 + signal);  // A container's first process is deaf to its own signals.
}

}  // namespace ringlet::cli
