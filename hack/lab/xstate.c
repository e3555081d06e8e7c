// Preloaded into User-Mode Linux 6.1, which otherwise panics at boot on processors with AMX ("ptrace set fp regs
// failed"). It restores registers from a buffer that ends before the AMX area, and the host accepts only the whole
// state. Guests never use AMX, so zeros are the right padding.
#define _GNU_SOURCE
#include <cpuid.h>
#include <dlfcn.h>
#include <elf.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

// <sys/ptrace.h> declares ptrace as variadic, which would clash with the definition below.
enum { PTRACE_SETREGSET = 0x4205 };

static long (*real_ptrace)(int, int, void *, void *);
static unsigned host_size;
// One buffer will do, as the guest kernel has one processor. Its stacks are too small to hold it.
static char padded[1 << 15];

__attribute__((constructor)) static void start(void) {
  unsigned eax, ecx, edx;
  __cpuid_count(0xd, 0, eax, host_size, ecx, edx);
  if (host_size > sizeof padded) abort();
  real_ptrace = dlsym(RTLD_NEXT, "ptrace");
}

long ptrace(int request, int pid, void *address, void *data) {
  struct iovec *given = data, whole = {padded, host_size};
  if (request != PTRACE_SETREGSET || (long)address != NT_X86_XSTATE || given->iov_len >= host_size)
    return real_ptrace(request, pid, address, data);
  memcpy(padded, given->iov_base, given->iov_len);
  return real_ptrace(request, pid, address, &whole);
}
