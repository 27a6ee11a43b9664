// Starts the Node that lies at NODE_OFFSET in our own file. The kernel runs only a program at the start of a file,
// and a copy would need a writable folder or 100 MB of memory. So we do as execve would: map Node and its dynamic
// loader, lay out a stack, and jump to the loader.
#include "launcher.h"
#include <elf.h>
#include <libgen.h>
#include <sys/mman.h>

/** Where the image keeps its own copy of the loader and of Node's libraries, seen from our folder. */
#define OWN_LIBRARIES "../lib/tsagent"

enum { MAX_SEGMENTS = 64 };

/** An ELF program, at `offset` in an open file. */
typedef struct {
  int file;
  off_t offset;
  Elf64_Ehdr header;
  Elf64_Phdr segments[MAX_SEGMENTS];
  /** What its addresses have moved by in memory. */
  Elf64_Addr bias;
} Program;

static void read_part(const Program *program, void *into, size_t size, off_t from) {
  errno = ENOEXEC;
  if (pread(program->file, into, size, program->offset + from) != (ssize_t)size)
    fail("this file is cut short, or has been stripped");
}

static const Elf64_Phdr *segment_of_type(const Program *program, Elf64_Word type) {
  for (int at = 0; at < program->header.e_phnum; at++)
    if (program->segments[at].p_type == type) return &program->segments[at];
  errno = ENOEXEC;
  fail("the Node in this file is not dynamically linked");
}

static void *map(Elf64_Addr address, size_t size, int protection, int flags, int file, off_t offset) {
  void *mapped = mmap((void *)address, size, protection, MAP_PRIVATE | flags, file, offset);
  if (mapped == MAP_FAILED) fail("cannot map Node into memory");
  return mapped;
}

static Elf64_Addr page_start(Elf64_Addr address) {
  return address - address % getpagesize();
}

static Elf64_Addr page_end(Elf64_Addr address) {
  return page_start(address + getpagesize() - 1);
}

static void map_segment(const Program *program, const Elf64_Phdr *segment) {
  int protection = (segment->p_flags & PF_R ? PROT_READ : 0) | (segment->p_flags & PF_W ? PROT_WRITE : 0) |
                   (segment->p_flags & PF_X ? PROT_EXEC : 0);
  Elf64_Addr start = program->bias + segment->p_vaddr;
  Elf64_Addr stored_end = start + segment->p_filesz;
  Elf64_Addr end = start + segment->p_memsz;
  if (stored_end > start) {
    // Without this, a file that was cut short would show as a SIGBUS at some later time.
    char last;
    read_part(program, &last, 1, segment->p_offset + segment->p_filesz - 1);
    off_t offset = program->offset + page_start(segment->p_offset);
    map(page_start(start), stored_end - page_start(start), protection, MAP_FIXED, program->file, offset);
  }
  // What the file does not store starts out as zeros.
  if (end > stored_end) memset((void *)stored_end, 0, page_end(stored_end) - stored_end);
  if (end > page_end(stored_end))
    map(page_end(stored_end), end - page_end(stored_end), protection, MAP_FIXED | MAP_ANONYMOUS, -1, 0);
}

static void load(Program *program) {
  Elf64_Ehdr *header = &program->header;
  read_part(program, header, sizeof *header, 0);
  errno = ENOEXEC;
  if (memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 || header->e_phnum > MAX_SEGMENTS) fail("this file is damaged");
  read_part(program, program->segments, header->e_phnum * sizeof(Elf64_Phdr), header->e_phoff);

  Elf64_Addr low = -1, high = 0;
  for (int at = 0; at < header->e_phnum; at++) {
    const Elf64_Phdr *segment = &program->segments[at];
    if (segment->p_type != PT_LOAD) continue;
    if (segment->p_vaddr < low) low = page_start(segment->p_vaddr);
    if (segment->p_vaddr + segment->p_memsz > high) high = segment->p_vaddr + segment->p_memsz;
  }
  // We are position-independent, and so lie far above the addresses that a fixed program asks for.
  int is_fixed = header->e_type == ET_EXEC;
  void *place = map(is_fixed ? low : 0, high - low, PROT_NONE, MAP_ANONYMOUS | (is_fixed ? MAP_FIXED : 0), -1, 0);
  program->bias = (Elf64_Addr)place - low;
  for (int at = 0; at < header->e_phnum; at++)
    if (program->segments[at].p_type == PT_LOAD) map_segment(program, &program->segments[at]);
}

/** The image's own loader if there is one, with its libraries. Otherwise the system's, at `path`. */
static int open_loader(char *path) {
  char self[PATH_MAX] = "", *folder, *own;
  if (readlink("/proc/self/exe", self, sizeof self - 1) < 0 ||
      asprintf(&folder, "%s/" OWN_LIBRARIES, dirname(self)) < 0 || asprintf(&own, "%s/%s", folder, basename(path)) < 0)
    fail("cannot find its own folder");
  int file = open(own, O_RDONLY);
  if (file >= 0) {
    // These name the application's libraries, which may be for another C library.
    withhold("LD_PRELOAD");
    withhold("LD_LIBRARY_PATH");
    setenv("LD_LIBRARY_PATH", folder, 1);
    setenv("TSAGENT_LAUNCHER_LIBRARIES", folder, 1);
    return file;
  }
  file = open(path, O_RDONLY);
  if (file < 0) fail("this build is for another C library, whose loader is %s. See docs/containers.md", path);
  return file;
}

static _Noreturn void jump(Elf64_Addr entry, unsigned long *stack) {
#if defined(__x86_64__)
  __asm__ volatile("mov %0, %%rsp; jmp *%1" : : "r"(stack), "r"(entry) : "memory");
#elif defined(__aarch64__)
  __asm__ volatile("mov sp, %0; br %1" : : "r"(stack), "r"(entry) : "memory");
#else
#error "The single executable is for x86-64 and 64-bit Arm."
#endif
  __builtin_unreachable();
}

void become_node(int argc, char **argv, const unsigned long *auxiliary) {
  Program node = {.file = open("/proc/self/exe", O_RDONLY), .offset = NODE_OFFSET};
  if (node.file < 0) fail("cannot open /proc/self/exe");
  load(&node);
  char *loader_path = strdup((char *)(node.bias + segment_of_type(&node, PT_INTERP)->p_vaddr));
  Program loader = {.file = open_loader(loader_path)};
  load(&loader);
  close(node.file);
  close(loader.file);

  // A new program's stack holds argc, the arguments, the variables and the auxiliary vector. Each list ends in zero.
  size_t variables = 0, pairs = 0;
  while (environ[variables]) variables++;
  while (auxiliary[2 * pairs] != AT_NULL) pairs++;
  _Alignas(16) unsigned long stack[1 + (argc + 1) + (variables + 1) + 2 * (pairs + 1)];
  unsigned long *next = stack;
  *next++ = argc;
  next = mempcpy(next, argv, (argc + 1) * sizeof *next);
  next = mempcpy(next, environ, (variables + 1) * sizeof *next);
  memcpy(next, auxiliary, 2 * (pairs + 1) * sizeof *next);
  for (; next[0] != AT_NULL; next += 2) {
    if (next[0] == AT_PHDR) next[1] = node.bias + segment_of_type(&node, PT_PHDR)->p_vaddr;
    if (next[0] == AT_PHNUM) next[1] = node.header.e_phnum;
    if (next[0] == AT_ENTRY) next[1] = node.bias + node.header.e_entry;
    if (next[0] == AT_BASE) next[1] = loader.bias;
  }
  jump(loader.bias + loader.header.e_entry, stack);
}
