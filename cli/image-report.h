/*
 * Describe an image as a JSON report
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef CLI_IMAGE_REPORT_H
#define CLI_IMAGE_REPORT_H

#include <json-glib/json-glib.h>

#include "cli/image.h"

JsonObject *cli_describe_image(const CliImage *image, const HaliteIndex *index);

#endif
