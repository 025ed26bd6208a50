/*
 * Replace libvirt's pipe by the save file, from the hook's image broker
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef VIRT_QEMU_IMAGE_REQUEST_H
#define VIRT_QEMU_IMAGE_REQUEST_H

/*
 * If @fd is a pipe from a save file with a Halite image, and the broker in
 * @directory provides that file, make @fd refer to the file and return true.
 * @bypass_cache is then whether libvirt was asked to bypass the page cache.
 * Otherwise the pipe is unchanged.  With the BQL held.
 */
bool coroutine_fn virt_replace_pipe_by_image(const char *directory, int fd,
                                             bool *bypass_cache);

#endif
