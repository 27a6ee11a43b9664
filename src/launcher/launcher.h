// The first megabyte of the single executable, for what a Node process cannot do. Node follows it in the same file.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/** Prints the message with errno's reason, and exits. */
_Noreturn void fail(const char *format, ...);
void set_number(const char *variable, unsigned long value);
/** As a shell reports it: 128 + n if signal n ended the process. */
int shell_status(int wait_status);
/** Forks with every signal blocked. The child has none blocked, and takes over systemd's sockets from `owner`. */
pid_t fork_heir(pid_t owner);

/** init.c: returns only in a child. */
void become_init(void);
/** parent.c */
_Noreturn void be_parent(char **argv);
/** node.c: `auxiliary` is the vector that the kernel put after our variables. */
_Noreturn void become_node(int argc, char **argv, const unsigned long *auxiliary);
/** Hides a variable from our Node. The programs that we start get it back: see src/runtime/environment.ts. */
void withhold(const char *variable);
