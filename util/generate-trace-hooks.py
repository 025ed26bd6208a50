#!/usr/bin/env python3
"""Connect a library's trace-events file to QEMU's tracing, without a QEMU header in the library.

For each event, the header defines trace_EVENT(), which calls a weak symbol.  Only QEMU links the
source file that defines those symbols, so events do nothing in the CLI and the unit tests.
"""

import argparse
import re
from pathlib import Path

HEADER_TEMPLATE = """
__attribute__((weak)) void emit_{name}({parameters});
static inline void trace_{name}({parameters})
{{
    if (emit_{name}) {{
        emit_{name}({arguments});
    }}
}}"""

SOURCE_TEMPLATE = """
void emit_{name}({parameters});
void emit_{name}({parameters})
{{
    trace_{name}({arguments});
}}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", type=Path)
    parser.add_argument("--qemu-group", help="print the source file for this tracetool group")
    options = parser.parse_args()

    if options.qemu_group:
        template = SOURCE_TEMPLATE
        print(f'#include "qemu/osdep.h"\n#include "trace/trace-{options.qemu_group}.h"')
    else:
        template = HEADER_TEMPLATE
        print("#pragma once\n#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>")
    for name, parameters in re.findall(
        r"^(\w+)\((.*?)\)", options.events.read_text(), re.MULTILINE
    ):
        names = [] if parameters == "void" else re.findall(r"(\w+)(?:,|$)", parameters)
        print(template.format(name=name, parameters=parameters, arguments=", ".join(names)))


if __name__ == "__main__":
    main()
