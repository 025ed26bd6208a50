/*
 * Query the state of kernel samepage merging (KSM)
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guestmem/ksm.h"

#include <glib.h>
#include <stdint.h>

static constexpr uint64_t MERGED_PAGE_THRESHOLD = 256;

/* A missing file (no CONFIG_KSM) gives false; any other error gives true. */
static bool is_counter_above(const char *path, uint64_t threshold)
{
    g_autoptr(GError) error = nullptr;
    g_autofree char *text = nullptr;

    return g_file_get_contents(path, &text, nullptr, &error)
               ? g_ascii_strtoull(text, nullptr, 10) > threshold
               : error->code != G_FILE_ERROR_NOENT;
}

/* A process that has changed its user can read only the host's counter. */
bool guestmem_ksm_has_merged_pages(void)
{
    return is_counter_above("/proc/self/ksm_merging_pages",
                            MERGED_PAGE_THRESHOLD) &&
           is_counter_above("/sys/kernel/mm/ksm/pages_shared", 0);
}

bool guestmem_ksm_is_running(void)
{
    return is_counter_above("/sys/kernel/mm/ksm/run", 0);
}
