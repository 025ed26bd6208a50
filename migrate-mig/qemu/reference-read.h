/*
 * Read references for the encoder and the decoder, with a timeout
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_QEMU_REFERENCE_READ_H
#define MIGRATE_MIG_QEMU_REFERENCE_READ_H

#include "migrate-mig/guest.h"
#include "migrate-mig/qemu/reference-set.h"

/*
 * Return the callbacks for @set.  The read callback waits for the main loop, so
 * it must be called without the BQL.  It reports references as unreadable that
 * it cannot read within @set's timeout.
 */
HmigGuest hmig_reference_set_get_guest(HmigReferenceSet *set);

#endif
