#include "host_pages.h"

#include <pthread.h>
#include <sys/mman.h>

#include "blocks.h"

#define HUGE_PAGE (2 * MEBIBYTE)
/* The kernel clears about 6 GB/s for each, so that this many keep up with the link. */
enum { THREADS = 8, SMALL_PAGE = 4096 };

static void count(const struct block *block, int sign) {
  charges_lock();
  block->card->host += sign * block->size;
  charges_unlock(block->card);
}

static bool map(struct block *block) {
  size_t size = (size_t)block->size;
  char *start =
      mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return false;
  size_t lead = -(uintptr_t)start % HUGE_PAGE;
  if (lead) munmap(start, lead);
  munmap(start + lead + size, HUGE_PAGE - lead);
  block->host = start + lead;
  madvise(block->host, size, MADV_HUGEPAGE);
  madvise(block->host, size, MADV_DONTFORK);
  madvise(block->host, size, MADV_DONTDUMP);
  count(block, 1);
  return true;
}

struct touching {
  const struct block *list;
  _Atomic int64_t next; /* huge page, counting through all of the blocks */
};

static void *touch(void *argument) {
  struct touching *touching = argument;
  int64_t passed = 0, at = touching->next++ * HUGE_PAGE;
  for (const struct block *block = touching->list; block; block = block->next) {
    if (!block->is_moving || block->pinned_in) continue;
    int64_t end = passed + round_up(block->size, HUGE_PAGE);
    for (; at < end; at = touching->next++ * HUGE_PAGE) {
      int64_t last = min_ns(at - passed + HUGE_PAGE, block->size);
      for (int64_t offset = at - passed; offset < last; offset += SMALL_PAGE)
        block->host[offset] = 0;
    }
    passed = end;
  }
  return NULL;
}

bool host_pages_get(struct block *list) {
  bool are_new = false;
  for (struct block *block = list; block; block = block->next) {
    if (!block->is_moving || block->host) continue;
    if (!map(block)) return false;
    are_new = true;
  }
  struct touching touching = {list, 0};
  pthread_t threads[THREADS - 1];
  int started = 0;
  while (are_new && started < THREADS - 1 &&
         !pthread_create(&threads[started], NULL, touch, &touching)) {
    started++;
  }
  if (are_new) touch(&touching);
  while (started) pthread_join(threads[--started], NULL);
  return true;
}

void host_pages_pin(struct block *block) {
  if (block->pinned_in) return;
  if (!driver.cuMemHostRegister_v2(block->host, (size_t)block->size, CU_MEMHOSTREGISTER_PORTABLE)) {
    driver.cuCtxGetCurrent(&block->pinned_in);
  }
}

void host_pages_drop(struct block *block) {
  if (!block->host) return;
  if (block->pinned_in && !driver.cuCtxPushCurrent_v2(block->pinned_in)) {
    int mode = driver_relax();
    driver.cuMemHostUnregister(block->host);
    driver_restore(mode);
    driver.cuCtxPopCurrent_v2(&block->pinned_in);
  }
  munmap(block->host, (size_t)block->size);
  block->host = NULL;
  block->pinned_in = NULL;
  count(block, -1);
}
