/*
 * MiG's options, and the decision whether a migration uses MiG
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_QEMU_OPTIONS_H
#define MIGRATE_MIG_QEMU_OPTIONS_H

#include "migrate-mig/qemu/hooks.h"
#include "migrate-mig/transport/limits.h"

/* In the order of the choices of "mig-without" in common/parameter-table.h */
typedef enum HmigFeature {
    HMIG_FEATURE_FREE,
    HMIG_FEATURE_BASE_DISK,
    HMIG_FEATURE_WRITABLE_DISK,
    HMIG_FEATURE_IMAGE,
    HMIG_FEATURE_HISTORY,
    HMIG_FEATURE_PRIMER,
    HMIG_FEATURE_DELTA,
    HMIG_FEATURE_GROUPING,
    HMIG_FEATURE_COUNT,
} HmigFeature;

/* Whether neither the capability nor mig-level is set.  From any thread. */
bool hmig_is_optional(void);

/* The remaining functions require the BQL. */

/* Whether the capability or mig-auto is set */
bool hmig_is_enabled(void);

/* For an incoming migration: enabled, with no incompatible capability */
bool hmig_is_acceptable(void);

/* Whether mig-without leaves @feature enabled */
bool hmig_uses_feature(HmigFeature feature);

/* Return the limits for @side before the memory budget is applied. */
HmigLimits hmig_get_preferred_limits(HmigSide side, uint32_t page_count);

/* Return a copy of mig-references, or NULL if it is empty or images are off. */
char *hmig_get_references_path(void);

/*
 * Deselect MiG, which does not work with @reason.  Fail if the capability is
 * set; otherwise log the fallback to stock migration.
 */
bool hmig_fall_back(const char *reason, Error **errp);

/* Return the message of that fallback, or NULL if there was none. */
const char *hmig_get_fallback_reason(void);
void hmig_reset_selection(void);

#endif
