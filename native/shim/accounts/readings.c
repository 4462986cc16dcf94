#include "readings.h"

#include <errno.h>

#include "link.h"

#define READING_PATIENCE (600 * MILLISECOND) /* three of the agent's regular readings */
/* An agent whose readings stand still for longer is taken to be away. */
#define LONGEST_SILENCE (1500 * MILLISECOND)

enum evidence readings_await(const struct pages *pages, int gpu) {
  /* An agent that hangs, or whose NVML does, is waited for once. */
  static const struct pages *_Atomic silent_pages[GW_MAX_GPUS];
  static _Atomic uint64_t silent_after[GW_MAX_GPUS];
  const struct gw_gpu_limits *limits = &pages->limits->gpus[gpu];
  if (silent_pages[gpu] == pages && limits->readings_done == silent_after[gpu]) return NO_AGENT;
  int saved_errno = errno;
  uint64_t begun = limits->readings_begun;
  bool waiting = link_ask_for_reading(gpu);
  for (int64_t since = now_ns(); waiting && limits->readings_done <= begun;) {
    int64_t waited = now_ns() - since;
    if (waited > READING_PATIENCE) {
      silent_after[gpu] = limits->readings_done;
      silent_pages[gpu] = pages;
      break;
    }
    sleep_ns(clamp_ns(waited / 8, 100 * MICROSECOND, 5 * MILLISECOND));
    waiting = link_is_up();
  }
  errno = saved_errno;
  return limits->readings_done > begun ? FRESH : NO_AGENT;
}

bool readings_go_on(struct card *card) {
  if (card->pages != link_pages) charges_post(card);
  if (!card->pages || !link_is_up()) return false;
  const struct gw_limits *limits = card->pages->limits;
  uint64_t reading = (uint64_t)limits->made_at + limits->gpus[card->gpu].readings_done;
  int64_t now = now_ns();
  if (reading != card->last_reading) {
    card->last_reading_at = now;
    /* The agent reads a card for a tenant only once that is on it, or has asked. */
    if (!limits->gpus[card->gpu].readings_done) readings_ask(card);
  }
  card->last_reading = reading;
  return now - card->last_reading_at < LONGEST_SILENCE;
}

void readings_ask(struct card *card) {
  const struct pages *pages = link_pages;
  int gpu = pages ? pages_find_gpu(pages, &card->uuid) : -1, saved_errno = errno;
  if (gpu >= 0) link_ask_for_reading(gpu);
  errno = saved_errno;
}
