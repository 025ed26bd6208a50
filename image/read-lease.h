/*
 * Read leases, which block writers of an image while it is in use
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_READ_LEASE_H
#define IMAGE_READ_LEASE_H

#include <stdbool.h>

/* Block writers of the file until every duplicate of @fd has been closed. */
bool halite_take_read_lease(int fd);

void halite_release_read_lease(int fd);

/* Whether a writer is waiting for the lease that was taken on @fd. */
bool halite_read_lease_is_breaking(int fd);

#endif
