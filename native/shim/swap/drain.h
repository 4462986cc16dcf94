/* Waits for the work that a process has queued, in whichever context and stream. */
#ifndef GPUWARDEN_DRAIN_H
#define GPUWARDEN_DRAIN_H

#include "accounts/charges.h"
#include "accounts/table.h"
#include "driver.h"

#define ALL_DEVICES UINT32_MAX

/* `devices` has a bit for each. It goes on for as long as `is_patient` says, and then gives
 * CUDA_ERROR_NOT_READY. So does an open capture, which the wait would break. */
CUresult drain(uint32_t devices, bool (*is_patient)(int64_t since));
static inline bool drain_for_ever(__attribute__((unused)) int64_t since) { return true; }

/* Brackets for a call that begins a capture. One also ends with its stream or its context. */
struct entry drain_capture_begins(CUstream stream);
CUresult drain_capture_began(CUresult result, struct entry capture);
void drain_capture_ended(CUstream stream);
bool drain_is_capturing(void);

void drain_context_created(struct card *card, CUcontext context);
void drain_context_ended(struct card *card, CUcontext context); /* NULL is the primary one */
bool drain_is_primary(CUcontext context);                       /* as is a green one */

/* No context ends between these two, which come before the blocks' lock. */
void drain_keep_contexts(void);
void drain_let_contexts_go(void);
/* The other side of that. It too ends with drain_let_contexts_go. */
void drain_before_context_ends(void);

/* A context of the card is current between these two. The caller keeps the contexts. */
struct borrowed {
  struct card *card;
  CUcontext context;
  bool is_primary;
};
CUresult drain_borrow_context(struct card *card, struct borrowed *out);
void drain_return_context(const struct borrowed *borrowed);
bool drain_has_context(struct card *card);

void drain_forget_all(void);

#endif
