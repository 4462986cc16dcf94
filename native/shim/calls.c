#include "calls.h"

_Atomic uint64_t calls_made;
