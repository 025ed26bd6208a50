/*
 * Search the images and disks for reference pages, at a bounded cost
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_QEMU_REFERENCE_SEARCH_H
#define MIGRATE_MIG_QEMU_REFERENCE_SEARCH_H

#include "migrate-mig/qemu/reference-set.h"
#include "migrate-mig/transport/sender.h"

typedef struct HmigSearch HmigSearch;

/* With the BQL held.  The search runs as a coroutine in the main loop. */
HmigSearch *hmig_search_start(HmigReferenceSet *set, Error **errp);

/* Any thread */
const HmigCatalog *hmig_search_get_catalog(const HmigSearch *search);
bool hmig_search_is_done(const HmigSearch *search);
uint64_t hmig_search_get_scanned_bytes(const HmigSearch *search);

/* This selects the techniques.  The search is paused until the first call.
 */
void hmig_search_set_link_class(HmigSearch *search, HmigLinkClass link_class);
void hmig_search_stop(HmigSearch *search);

/* With the BQL held.  Stop @search; it is freed once its reads have ended. */
void hmig_search_release(HmigSearch *search);

#endif
