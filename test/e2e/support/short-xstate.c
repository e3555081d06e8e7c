// Restores a child's registers from a buffer shorter than the host's state, as User-Mode Linux 6.1 does on a processor
// with AMX. Prints the host's refusal, or else the text that it put in xmm0, as read back.
#include <elf.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

// Offsets in the XSAVE area. Its first 576 bytes hold the x87 and SSE registers, and a header.
enum { XMM0 = 160, FEATURES = 512, X87_AND_SSE = 3, SHORT_SIZE = 576 };
static char state[1 << 15];

static long transfer(int request, pid_t child, size_t size) {
  return ptrace(request, child, NT_X86_XSTATE, &(struct iovec){state, size});
}

int main(void) {
  pid_t child = fork();
  if (child == 0) {
    if (ptrace(PTRACE_TRACEME, 0, 0, 0) == 0) raise(SIGSTOP);
    return 0;
  }
  waitpid(child, NULL, 0);
  if (transfer(PTRACE_GETREGSET, child, SHORT_SIZE) != 0) return perror("ptrace"), 1;
  memcpy(state + FEATURES, &(long){X87_AND_SSE}, sizeof(long));
  strcpy(state + XMM0, "restored");
  if (transfer(PTRACE_SETREGSET, child, SHORT_SIZE) != 0) {
    puts(strerror(errno));
  } else {
    memset(state, 0, sizeof state);
    transfer(PTRACE_GETREGSET, child, sizeof state);
    puts(state + XMM0);
  }
  return kill(child, SIGKILL);
}
