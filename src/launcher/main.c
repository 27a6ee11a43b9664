// Records what starting Node would change, as the shell part of bin/tsagent does, and then becomes Node.
#include "launcher.h"
#include <stdarg.h>
#include <sys/syscall.h>

/** Docker's SIGRTMIN and SIGRTMAX. The macros of those names depend on the C library. */
enum { FIRST_REAL_TIME_SIGNAL = 34, LAST_REAL_TIME_SIGNAL = 64 };

static int signal_pipe[2];

void fail(const char *format, ...) {
  const char *reason = strerror(errno);
  va_list values;
  va_start(values, format);
  fputs("tsagent: ", stderr);
  vfprintf(stderr, format, values);
  fprintf(stderr, ": %s\n", reason);
  _exit(1);
}

void set_number(const char *variable, unsigned long value) {
  char text[32];
  snprintf(text, sizeof text, "%lu", value);
  setenv(variable, text, 1);
}

static void rename_variable(const char *from, const char *to) {
  const char *value = getenv(from);
  if (!value) return;
  setenv(to, value, 1);
  unsetenv(from);
}

void withhold(const char *variable) {
  char hidden[64];
  snprintf(hidden, sizeof hidden, "TSAGENT_LAUNCHER_WITHHELD_%s", variable);
  rename_variable(variable, hidden);
}

/** Runs inside Node, where our C library's thread-local data is gone. A raw call that succeeds touches none. */
static void report_signal(int number) {
  unsigned char byte = number;
  syscall(SYS_write, signal_pipe[1], &byte, 1);
}

/** Node cannot catch real-time signals, but it leaves their handlers alone. It reads their numbers from a pipe. */
static void relay_real_time_signals(void) {
  int ends[2];
  if (pipe(ends) < 0) fail("cannot make a pipe");
  for (int end = 0; end < 2; end++) {
    // A standard stream may be closed, and the pipe must not take its place.
    signal_pipe[end] = fcntl(ends[end], F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(ends[end]);
  }
  set_number("TSAGENT_LAUNCHER_SIGNAL_PIPE", signal_pipe[0]);
  struct sigaction action = {.sa_handler = report_signal, .sa_flags = SA_RESTART};
  for (int number = FIRST_REAL_TIME_SIGNAL; number <= LAST_REAL_TIME_SIGNAL; number++)
    sigaction(number, &action, NULL);
}

int main(int argc, char **argv, char **variables) {
  if (argc > 3 && strcmp(argv[0], "tsagent-parent") == 0) be_parent(argv);
  while (*variables) variables++;
  const unsigned long *auxiliary = (const unsigned long *)(variables + 1);

  if (getpid() == 1) become_init();
  set_number("TSAGENT_LAUNCHER_EXECUTABLE", 1);
  struct rlimit open_files;
  if (getrlimit(RLIMIT_NOFILE, &open_files) == 0) set_number("TSAGENT_LAUNCHER_OPEN_FILES", open_files.rlim_cur);
  if (argc > 1 && strcmp(argv[1], "run") == 0) {
    rename_variable("NODE_OPTIONS", "TSAGENT_LAUNCHER_NODE_OPTIONS");
    relay_real_time_signals();
  }
  // It is meant for the image's own Node, which may have flags and modules that ours lacks.
  withhold("NODE_OPTIONS");
  become_node(argc, argv, auxiliary);
}
