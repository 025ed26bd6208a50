/*
 * The GError domain of all Halite libraries
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef UTIL_ERROR_H
#define UTIL_ERROR_H

#include <errno.h>
#include <glib.h>
#include <stdbool.h>

#define HALITE_ERROR halite_error_quark()

typedef enum HaliteErrorCode {
    HALITE_ERROR_SYSTEM,      /* I/O or resource error; a retry may succeed */
    HALITE_ERROR_DAMAGED,     /* truncated or corrupt data */
    HALITE_ERROR_UNSUPPORTED, /* unknown format or version, or over a limit */
    HALITE_ERROR_CANCELLED,
} HaliteErrorCode;

GQuark halite_error_quark(void);

/* Called when guest RAM content is irrecoverably lost.  Must not return. */
typedef void HaliteFatalErrorFn(const GError *error);

/* These macros set @error and evaluate to false. */
#define halite_fail(error, code, ...) \
    (g_set_error(error, HALITE_ERROR, code, __VA_ARGS__), false)
#define halite_fail_damaged(error, ...)      \
    halite_fail(error, HALITE_ERROR_DAMAGED, \
                "the image is damaged: " __VA_ARGS__)
#define halite_fail_unsupported(error, ...) \
    halite_fail(error, HALITE_ERROR_UNSUPPORTED, __VA_ARGS__)
#define halite_fail_errno(error, message)                      \
    halite_fail(error, HALITE_ERROR_SYSTEM, "%s: %s", message, \
                g_strerror(errno))

#endif
