/*
 * Query the state of kernel samepage merging (KSM)
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef GUESTMEM_KSM_H
#define GUESTMEM_KSM_H

#include <stdbool.h>

/*
 * Both functions return true if a security policy denies access to a counter.
 */

/* Return whether KSM has merged more than 1 MiB of this process's memory. */
bool guestmem_ksm_has_merged_pages(void);

/* Return whether ksmd is scanning. */
bool guestmem_ksm_is_running(void);

#endif
