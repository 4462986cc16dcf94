/* What NVML reports about a card, faults included. */
#include <string.h>

#include "server.h"

static void append(Answer *answer, const void *item, size_t size) {
  if (answer->reply.size + size > sizeof answer->payload) return;
  memcpy(answer->payload + answer->reply.size, item, size);
  answer->reply.size += size;
}

static const CardFaults *faults_of(const Card *card) {
  return card->parent ? &card->parent->faults : &card->faults;
}

static void append_process(const Card *card, ProcessMemory process, Answer *answer) {
  if (faults_of(card)->hides_process_memory) process.bytes = NVML_VALUE_NOT_AVAILABLE;
  append(answer, &process, sizeof process);
}

static bool is_mps_client(const Client *client, const Card *card) {
  for (const Context *context = client->contexts; context; context = context->next) {
    if (context->host == card->mps && context != card->mps) return true;
  }
  return false;
}

/* A process has an entry for each instance that it is on. */
static void append_client(const Card *card, const Client *client, Answer *answer) {
  for (int i = 0; i < unit_count && !client->is_checkpointed; i++) {
    ProcessMemory process = {.pid = client->pid};
    if (!card_covers(card, units[i]) || !charges_of_client(client, units[i], &process.bytes))
      continue;
    mig_place_process(units[i], &process);
    append_process(card, process, answer);
  }
}

static void list_mps_clients(const Card *card, Answer *answer) {
  for (const Client *client = clients; client; client = client->next) {
    if (is_mps_client(client, card)) append_client(card, client, answer);
  }
}

static void list_processes(const Card *card, Answer *answer) {
  for (const Client *client = clients; client; client = client->next) {
    if (card->faults.hides_mps_clients && is_mps_client(client, card)) continue;
    append_client(card, client, answer);
  }
  for (size_t i = 0; i < card->faults.invented_count; i++) {
    append_process(card, card->faults.invented[i], answer);
  }
}

static Sample sample_at(const Card *card, uint64_t number) {
  Sample sample = card->history[number % SAMPLE_HISTORY].sample;
  if (card->faults.overrides_utilization) sample.percent = card->faults.utilization;
  return sample;
}

static uint64_t first_sample_after(const Card *card, uint64_t wall_us) {
  uint64_t number = card->sample_count - MIN(card->sample_count, SAMPLE_HISTORY);
  while (number < card->sample_count && sample_at(card, number).wall_us <= wall_us) number++;
  return number;
}

static void list_device_samples(const Card *card, uint64_t since_us, Answer *answer) {
  for (uint64_t number = first_sample_after(card, since_us); number < card->sample_count;
       number++) {
    Sample sample = sample_at(card, number);
    append(answer, &sample, sizeof sample);
  }
}

/* As on hardware: one entry a pid, its samples summed and divided by the count of all periods. */
static void list_process_samples(const Card *card, uint64_t since_us, Answer *answer) {
  Sample sums[SAMPLE_HISTORY] = {{0}};
  size_t pid_count = 0;
  uint64_t first = first_sample_after(card, since_us);
  for (uint64_t number = first; number < card->sample_count; number++) {
    if (!card->history[number % SAMPLE_HISTORY].has_pid) continue;
    Sample sample = sample_at(card, number);
    size_t i = 0;
    while (i < pid_count && sums[i].pid != sample.pid) i++;
    if (i == pid_count) pid_count++;
    sample.percent += sums[i].percent;
    sums[i] = sample;
  }
  uint64_t periods = card->sample_count - first;
  for (size_t i = 0; i < pid_count; i++) {
    sums[i].percent = (sums[i].percent + periods / 2) / periods;
    append(answer, &sums[i], sizeof sums[i]);
  }
}

static nvmlReturn_t report_mig(const Card *card, Answer *answer) {
  MigState mig = card->parent ? card->parent->mig : card->mig;
  mig.hides_profiles = faults_of(card)->hides_mig_profiles && !mig.enabled;
  append(answer, &mig, sizeof mig);
  return NVML_SUCCESS;
}

static nvmlReturn_t answer_root(Card *card, const Request *request, bool from_root,
                                Answer *answer) {
  if (!card || card->parent) return NVML_ERROR_INVALID_ARGUMENT;
  if (card->faults.lost) return NVML_ERROR_GPU_IS_LOST;
  if (!from_root || card->faults.denies_root) return NVML_ERROR_NO_PERMISSION;
  if (request->kind == MIG_READ_AS_ROOT) return report_mig(card, answer);
  return mig_change(card, request, &answer->reply.value);
}

static bool needs_whole_card(RequestKind kind) {
  return kind == READING_PROCESS_SAMPLES || kind == READING_DEVICE_SAMPLES ||
         kind == READING_UTILIZATION || kind == READING_COUNTERS;
}

static nvmlReturn_t read_card(const Card *card, const Request *request, Answer *answer) {
  if (!card) return NVML_ERROR_INVALID_ARGUMENT;
  /* CUDA asks this too, naming no function, and faults are NVML's alone. */
  if (request->kind == READING_MIG && !*request->function) return report_mig(card, answer);
  /* Even from a lost card, since an XID is how it says why. */
  if (request->kind == READING_XID && request->value < card->xid_count) {
    answer->reply.value = card->xids[request->value % XID_HISTORY];
    return NVML_SUCCESS;
  }
  if (faults_of(card)->lost) return NVML_ERROR_GPU_IS_LOST;
  if ((card->parent || card->mig.enabled) && needs_whole_card(request->kind))
    return NVML_ERROR_NOT_SUPPORTED;
  switch (request->kind) {
    case READING_MIG:
      return report_mig(card, answer);
    case READING_PRESENCE:
      return NVML_SUCCESS;
    case READING_MEMORY:
      if (faults_of(card)->hides_device_memory) return NVML_ERROR_NOT_SUPPORTED;
      CardMemory memory = charges_on_card(card);
      append(answer, &memory, sizeof memory);
      return NVML_SUCCESS;
    case READING_PROCESSES:
      list_processes(card, answer);
      return NVML_SUCCESS;
    case READING_MPS_CLIENTS:
      list_mps_clients(card, answer);
      return NVML_SUCCESS;
    case READING_PROCESS_SAMPLES:
      list_process_samples(card, request->value, answer);
      return answer->reply.size ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
    case READING_DEVICE_SAMPLES:
      list_device_samples(card, request->value, answer);
      return answer->reply.size ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
    case READING_UTILIZATION:
    case READING_LOAD:
      answer->reply.value = sample_at(card, card->sample_count + SAMPLE_HISTORY - 1).percent;
      return NVML_SUCCESS;
    case READING_GPM_SUPPORT:
      answer->reply.value = card->has_gpm;
      return NVML_SUCCESS;
    case READING_COUNTERS:
      if (!card->has_gpm) return NVML_ERROR_NOT_SUPPORTED;
      append(answer, &card->counters, sizeof card->counters);
      return NVML_SUCCESS;
    case READING_XID_COUNT:
      answer->reply.value = card->xid_count;
      return NVML_SUCCESS;
    case READING_XID:
      return NVML_ERROR_TIMEOUT;
    default:
      return NVML_ERROR_INVALID_ARGUMENT;
  }
}

void reading_answer(const Request *request, bool from_root, Answer *answer) {
  answer->reply.status = fault_for(request->function, parent_of(request->card));
  if (answer->reply.status != NVML_SUCCESS) return;
  if (request->kind == READING_CARD_COUNT) {
    answer->reply.value = card_count;
  } else if (request->kind >= MIG_READ_AS_ROOT) {
    answer->reply.status = answer_root(card_at(request->card), request, from_root, answer);
  } else {
    answer->reply.status = read_card(card_at(request->card), request, answer);
  }
}
