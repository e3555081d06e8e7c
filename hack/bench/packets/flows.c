// flows FIRST-SOURCE COUNT ADDRESS PORT: sends one datagram from each of COUNT local addresses, and prints how many that
// makes a second. A flow takes the same entries in conntrack and IPVS as a TCP connection does, and needs no socket at
// either end.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>

// On User-Mode Linux a system call costs more than forwarding a packet.
#define BATCH 100

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
  if (argc != 5) return 2;
  in_addr_t first = ntohl(inet_addr(argv[1]));
  int count = atoi(argv[2]);
  struct sockaddr_in to = {AF_INET, htons(atoi(argv[4])), {inet_addr(argv[3])}};
  static struct { struct cmsghdr header; struct in_pktinfo from; } controls[BATCH];
  static struct mmsghdr messages[BATCH];
  int sender = socket(AF_INET, SOCK_DGRAM, 0);
  double started = now();
  for (int sent = 0, size; sent < count; sent += size) {
    for (size = 0; size < BATCH && sent + size < count; size++) {
      controls[size].header = (struct cmsghdr){CMSG_LEN(sizeof(struct in_pktinfo)), IPPROTO_IP, IP_PKTINFO};
      controls[size].from.ipi_spec_dst.s_addr = htonl(first + sent + size);
      messages[size].msg_hdr = (struct msghdr){&to, sizeof to, NULL, 0, &controls[size], sizeof controls[size]};
    }
    if ((size = sendmmsg(sender, messages, size, 0)) < 0) return perror("sendmmsg"), 1;
  }
  printf("%.0f\n", count / (now() - started));
}
