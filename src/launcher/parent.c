// Starts a program for the agent and waits for it, where the npm package uses a shell: see src/runtime/program.ts.
//
//   tsagent-parent <descriptor> shared|piped|piped-with-input <program> [argument...]
//
// The lines "pid <n>" and "status <n>" go to the descriptor.
#include "launcher.h"
#include <sys/prctl.h>

/** A shell's statuses for a program that it cannot start. */
enum { NOT_EXECUTABLE = 126, NOT_FOUND = 127 };

static void copy(int from, int to) {
  char buffer[16384];
  for (ssize_t length; (length = read(from, buffer, sizeof buffer)) > 0;) {
    for (ssize_t done = 0, written; done < length; done += written)
      if ((written = write(to, buffer + done, length - done)) < 0) return;
  }
}

/** Puts a real pipe in the place of Node's socket, with a process that copies between the two. */
static void replace_with_pipe(int stream) {
  int ends[2];
  if (pipe(ends) < 0) fail("cannot make a pipe");
  int is_input = stream == STDIN_FILENO;
  int for_program = ends[is_input ? 0 : 1];
  int for_copier = ends[is_input ? 1 : 0];
  pid_t copier = fork();
  if (copier < 0) fail("cannot start a process");
  if (copier == 0) {
    close(for_program);
    close(is_input ? STDOUT_FILENO : STDIN_FILENO);
    copy(is_input ? stream : for_copier, is_input ? for_copier : stream);
    _exit(0);
  }
  dup2(for_program, stream);
  close(for_program);
  close(for_copier);
}

static void restore_open_files_limit(void) {
  const char *original = getenv("TSAGENT_LAUNCHER_OPEN_FILES");
  struct rlimit limit;
  if (!original || getrlimit(RLIMIT_NOFILE, &limit) < 0) return;
  limit.rlim_cur = strtoul(original, NULL, 10);
  setrlimit(RLIMIT_NOFILE, &limit);
  unsetenv("TSAGENT_LAUNCHER_OPEN_FILES");
}

void be_parent(char **argv) {
  int reports = atoi(argv[1]);
  int is_piped = strcmp(argv[2], "shared") != 0;
  char **program = argv + 3;
  // For ps and top, which would show "exe".
  prctl(PR_SET_NAME, argv[0]);
  fcntl(reports, F_SETFD, FD_CLOEXEC);
  if (strcmp(argv[2], "piped-with-input") == 0) replace_with_pipe(STDIN_FILENO);
  if (is_piped) {
    replace_with_pipe(STDOUT_FILENO);
    dup2(STDOUT_FILENO, STDERR_FILENO);
  }

  pid_t child = fork_heir(getppid());
  if (child == 0) {
    setsid();
    dprintf(reports, "pid %d\n", getpid());
    restore_open_files_limit();
    execvp(program[0], program);
    int reason = errno;
    fprintf(stderr, "tsagent: %s: %s\n", program[0], strerror(reason));
    _exit(reason == ENOENT ? NOT_FOUND : NOT_EXECUTABLE);
  }
  // The copiers end once the program, and whatever it started, are the last to hold the pipes and close them.
  for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++) close(stream);
  int status;
  for (pid_t ended; (ended = wait(&status)) > 0;)
    if (ended == child) dprintf(reports, "status %d\n", shell_status(status));
  _exit(0);
}
