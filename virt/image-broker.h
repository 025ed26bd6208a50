/*
 * Give QEMU the save file that libvirt passes to it through a pipe
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef VIRT_IMAGE_BROKER_H
#define VIRT_IMAGE_BROKER_H

#include "util/error.h"

/*
 * If the hook's parent is piping any file to a QEMU, fork a process that serves
 * VIRT_IMAGE_SOCKET in @directory.  It exits after one transfer, or when those
 * pipes have ended.
 */
bool virt_image_broker_start(const char *directory, GError **error);

#endif
