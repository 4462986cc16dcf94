/* What the shim offers to the ways by which it is loaded. */
#ifndef GPUWARDEN_LOADING_H
#define GPUWARDEN_LOADING_H

/* Tells the front that waits for it that this process has reached an agent. */
void loading_welcomed(void);

#endif
