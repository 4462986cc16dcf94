/* Which of the streams in a tenant's gates are this process's. */
#ifndef GPUWARDEN_OWNER_H
#define GPUWARDEN_OWNER_H

#include "pages.h"

/* NULL if the gate has no free one. */
struct gw_stream *owner_claim(const struct pages *pages, struct gw_gate *gate);
bool owner_has(const struct gw_stream *stream);
void owner_release(struct gw_stream *stream);

/* After a welcome, which may have given us another slot, and perhaps a dead process's. */
void owner_take_slot(const struct pages *pages);

/* For the child of a fork. */
void owner_forget(void);

#endif
