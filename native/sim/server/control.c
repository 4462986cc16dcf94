/* The commands of gpuwarden.sim.Simulator: a verb, a card (-1 for all), and arguments. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "server.h"

static uint64_t work_ns(const Card *card, uint64_t pid) {
  for (const Account *account = card->accounts; account; account = account->next) {
    if (account->pid == pid) return account->work_ns;
  }
  return 0;
}

static bool run_on_card(Card *card, const char *verb, const char *arguments, uint64_t *result) {
  CardFaults *faults = &card->faults;
  uint64_t first = 0, second = 0;
  int given = sscanf(arguments, "%" SCNu64 " %" SCNu64, &first, &second);
  if (strcmp(verb, "busy") == 0) {
    *result = given < 1 ? card->counters.busy_ns : work_ns(card, first);
  } else if (strcmp(verb, "memory") == 0) {
    *result = card->memory.total;
  } else if (strcmp(verb, "xid") == 0 && given == 1) {
    card->xids[card->xid_count++ % XID_HISTORY] = first;
  } else if (strcmp(verb, "shift-stamps") == 0) {
    return sscanf(arguments, "%" SCNd64, &card->stamp_shift_us) == 1;
  } else if (strcmp(verb, "sample-period") == 0 && first >= 1000 && first <= 60000000) {
    card_set_sample_period(card, first * 1000);
  } else if (strcmp(verb, "lose") == 0) {
    faults->lost = true;
  } else if (strcmp(verb, "hide-process-memory") == 0) {
    faults->hides_process_memory = true;
  } else if (strcmp(verb, "hide-device-memory") == 0) {
    faults->hides_device_memory = true;
  } else if (strcmp(verb, "hide-mps-clients") == 0) {
    faults->hides_mps_clients = true;
  } else if (strcmp(verb, "give-namespace-pids") == 0) {
    faults->gives_namespace_pids = true;
  } else if (strcmp(verb, "hold-mig-mode") == 0) {
    faults->holds_mig_mode = true;
  } else if (strcmp(verb, "hide-mig-profiles") == 0) {
    faults->hides_mig_profiles = true;
  } else if (strcmp(verb, "deny-root") == 0) {
    faults->denies_root = true;
  } else if (strcmp(verb, "refuse-registration") == 0) {
    faults->refuses_registration = true;
  } else if (strcmp(verb, "refuse-word-operations") == 0) {
    faults->refuses_word_operations = true;
  } else if (strcmp(verb, "reset") == 0) {
    return mig_reset(card);
  } else if (strcmp(verb, "utilization") == 0 && given == 1) {
    faults->overrides_utilization = true;
    faults->utilization = first;
  } else if (strcmp(verb, "invent") == 0 && given == 2 && faults->invented_count < MAX_INVENTED) {
    faults->invented[faults->invented_count++] = (ProcessMemory){.pid = first, .bytes = second};
  } else {
    return false;
  }
  return true;
}

bool control_run(const char *command, uint64_t *result) {
  char verb[32], function[64];
  int index, length, status, after = 0, times = -1;
  if (sscanf(command, "%31s %d%n", verb, &index, &length) != 2) return false;
  const char *arguments = command + length;
  Card *card = is_instance(index) ? NULL : card_at(index);
  if (!card && index != -1) return false;

  if (strcmp(verb, "clear") == 0) {
    faults_clear();
    return true;
  }
  if (strcmp(verb, "checkpoint") == 0 || strcmp(verb, "restore") == 0) {
    Client *client = clients;
    while (client && client->pid != strtoul(arguments, NULL, 10)) client = client->next;
    if (!client) return false;
    if (strcmp(verb, "restore") == 0) return charges_restore(client, true);
    charges_checkpoint(client);
    return true;
  }
  if (strcmp(verb, "hang") == 0) {
    return sscanf(arguments, "%63s", function) == 1 &&
           fault_add(function, index, STATUS_HANG, after, times);
  }
  if (strcmp(verb, "fail") == 0) {
    return sscanf(arguments, "%63s %d %d %d", function, &status, &after, &times) >= 2 &&
           status >= 0 && fault_add(function, index, status, after, times);
  }
  return card && run_on_card(card, verb, arguments, result);
}
