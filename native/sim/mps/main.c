/* nvidia-cuda-mps-server CARD
 *
 * Stands in for the MPS server: a process of that name whose context its clients' work runs in.
 * It prints a line once it serves, and exits with the device server or at the end of its input. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cuda/driver.h"

int main(int argc, char **argv) {
  Request request = {.kind = REQUEST_SERVE_MPS};
  int card_count;
  if (argc != 2 || sscanf(argv[1], "%d", &request.card) != 1 ||
      link_open(&card_count) != CUDA_SUCCESS || link_call(request, NULL) != CUDA_SUCCESS) {
    fputs("give a card of a running simulator that has free memory and no MPS server\n", stderr);
    return EXIT_FAILURE;
  }
  puts("serving");
  fflush(stdout);
  struct pollfd ends[] = {{.fd = STDIN_FILENO}, {.fd = link_socket()}};
  while (poll(ends, COUNT(ends), -1) < 0) continue;
  return EXIT_SUCCESS;
}
