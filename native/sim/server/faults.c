/* NVML calls that a test has told to fail or hang. */
#include <stdio.h>
#include <string.h>

#include "server.h"

static struct {
  char function[sizeof((Request){0}.function)];
  int card, status, after, times;
} faults[256];
static size_t fault_count;

bool fault_add(const char *function, int card, int status, int after, int times) {
  if (fault_count == COUNT(faults)) return false;
  snprintf(faults[fault_count].function, sizeof faults->function, "%s", function);
  faults[fault_count].card = card;
  faults[fault_count].after = after;
  faults[fault_count].times = times;
  faults[fault_count++].status = status;
  return true;
}

/* The latest fault that matches wins. */
int fault_for(const char *function, int card) {
  for (size_t i = fault_count; i-- > 0;) {
    bool card_matches = faults[i].card < 0 || faults[i].card == card;
    if (card_matches && strncmp(faults[i].function, function, sizeof faults->function) == 0) {
      if (faults[i].after > 0) {
        faults[i].after--;
      } else if (faults[i].times) {
        faults[i].times -= faults[i].times > 0;
        return faults[i].status;
      }
    }
  }
  return NVML_SUCCESS;
}

void faults_clear(void) {
  fault_count = 0;
  for (int i = 0; i < card_count; i++) cards[i].faults = (CardFaults){0};
}
