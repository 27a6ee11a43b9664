// PID 1 inherits every orphan of its container, and Node reaps only the processes that it started.
#include "launcher.h"

int shell_status(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

pid_t fork_heir(pid_t owner) {
  const char *listener = getenv("LISTEN_PID");
  int has_sockets = listener && atoi(listener) == owner;
  sigset_t signals;
  sigfillset(&signals);
  sigprocmask(SIG_SETMASK, &signals, NULL);
  // If our own parent left it ignored, the kernel would discard the child's status.
  signal(SIGCHLD, SIG_DFL);
  pid_t child = fork();
  if (child < 0) fail("cannot start a process");
  if (child > 0) return child;
  sigemptyset(&signals);
  sigprocmask(SIG_SETMASK, &signals, NULL);
  if (has_sockets) set_number("LISTEN_PID", getpid());
  return 0;
}

/** A terminal signals the whole foreground group, the agent included. Only its hang-up comes to us alone. */
static int agent_has_it_too(const siginfo_t *received) {
  return received->si_code == SI_KERNEL && received->si_signo != SIGHUP;
}

void become_init(void) {
  pid_t agent = fork_heir(getpid());
  if (agent == 0) return;
  sigset_t all;
  sigfillset(&all);
  for (;;) {
    siginfo_t received;
    if (sigwaitinfo(&all, &received) < 0) continue;
    if (received.si_signo != SIGCHLD && !agent_has_it_too(&received)) kill(agent, received.si_signo);
    int status;
    for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
      if (ended == agent) _exit(shell_status(status));
  }
}
