/*
 * Preloaded into QEMU, slows the clock with which MiG measures a link
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <dlfcn.h>
#include <glib.h>

#define SLOWDOWN 1000

gint64 g_get_monotonic_time(void)
{
    typeof(g_get_monotonic_time) *get_real_time =
        dlsym(RTLD_NEXT, "g_get_monotonic_time");

    return get_real_time() / SLOWDOWN;
}
