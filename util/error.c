/*
 * The GError domain of all Halite libraries
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/error.h"

GQuark halite_error_quark(void)
{
    return g_quark_from_static_string("halite-error-quark");
}
