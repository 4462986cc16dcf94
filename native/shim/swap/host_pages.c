#include "host_pages.h"

#include <pthread.h>
#include <sys/mman.h>

#include "driver.h"

#define HUGE_PAGE (2 * MEBIBYTE)
/* The kernel clears about 6 GB/s for each, so that this many keep up with the link. */
enum { THREADS = 8, SMALL_PAGE = 4096 };

static void count(struct card *card, int64_t change) {
  charges_lock();
  card->host += change;
  charges_unlock(card);
}

bool host_pages_map(struct host_pages *pages, int64_t bytes, struct card *card,
                    struct host_pages **list) {
  size_t size = (size_t)bytes;
  char *start =
      mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return false;
  size_t lead = -(uintptr_t)start % HUGE_PAGE;
  if (lead) munmap(start, lead);
  munmap(start + lead + size, HUGE_PAGE - lead);
  *pages = (struct host_pages){start + lead, bytes, NULL, *list};
  *list = pages;
  madvise(pages->start, size, MADV_HUGEPAGE);
  madvise(pages->start, size, MADV_DONTFORK);
  madvise(pages->start, size, MADV_DONTDUMP);
  count(card, bytes);
  return true;
}

struct filling {
  const struct host_pages *list;
  _Atomic int64_t next; /* huge page, counting through the whole list */
};

static void *fill(void *argument) {
  struct filling *filling = argument;
  int64_t passed = 0, at = filling->next++ * HUGE_PAGE;
  for (const struct host_pages *pages = filling->list; pages; pages = pages->next_new) {
    int64_t end = passed + round_up(pages->size, HUGE_PAGE);
    for (; at < end; at = filling->next++ * HUGE_PAGE) {
      int64_t last = min_ns(at - passed + HUGE_PAGE, pages->size);
      for (int64_t byte = at - passed; byte < last; byte += SMALL_PAGE) pages->start[byte] = 0;
    }
    passed = end;
  }
  return NULL;
}

void host_pages_fill(const struct host_pages *list) {
  struct filling filling = {list, 0};
  pthread_t threads[THREADS - 1];
  int started = 0;
  while (list && started < THREADS - 1 &&
         !pthread_create(&threads[started], NULL, fill, &filling)) {
    started++;
  }
  fill(&filling);
  while (started) pthread_join(threads[--started], NULL);
}

void host_pages_pin(struct host_pages *pages) {
  if (pages->pinned_in) return;
  if (!driver.cuMemHostRegister_v2(pages->start, (size_t)pages->size,
                                   CU_MEMHOSTREGISTER_PORTABLE)) {
    driver.cuCtxGetCurrent(&pages->pinned_in);
  }
}

void host_pages_drop(struct host_pages *pages, struct card *card) {
  if (!pages->start) return;
  if (pages->pinned_in && !driver.cuCtxPushCurrent_v2(pages->pinned_in)) {
    int mode = driver_relax();
    driver.cuMemHostUnregister(pages->start);
    driver_restore(mode);
    driver.cuCtxPopCurrent_v2(&pages->pinned_in);
  }
  munmap(pages->start, (size_t)pages->size);
  count(card, -pages->size);
  *pages = (struct host_pages){0};
}
