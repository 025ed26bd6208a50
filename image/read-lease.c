/*
 * Read leases, which block writers of an image while it is in use
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/read-lease.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>

#include "image/trace-hooks.h"

/*
 * The only response to a lease break is to finish reading, so the notification
 * uses SIGURG, which is ignored by default.
 */
bool halite_take_read_lease(int fd)
{
    if (fcntl(fd, F_SETSIG, SIGURG) || fcntl(fd, F_SETLEASE, F_RDLCK)) {
        trace_halite_image_lease_failed(fd, errno);
        return false;
    }
    fcntl(fd, F_SETOWN, 0);
    return true;
}

void halite_release_read_lease(int fd)
{
    fcntl(fd, F_SETLEASE, F_UNLCK);
}

bool halite_read_lease_is_breaking(int fd)
{
    return fcntl(fd, F_GETLEASE) != F_RDLCK;
}
