"""libvirt save files that are built from a Template."""

import shutil
import struct
from pathlib import Path

from .host import TestHost
from .migration import wait_migration
from .template import Template

SAVE_HEADER = struct.Struct("<16s5I56x")
STREAM_OFFSET = 1 << 17
FORMAT_SPARSE = 6

# The prefix of a save file in the default format, with blank XML of an unaligned size
RAW_HEADER = SAVE_HEADER.pack(b"LibvirtQemudSave", 2, 70001, 1, 0, 0) + bytes(70001)


class TemplateSaveFile:
    """A Template as a sparse save file, which domains restore instead of booting."""

    def __init__(self, template: Template, directory: Path) -> None:
        self.config = template.config
        self.file = directory / f"save-{template.directory.name}"
        self.disk = self.file.with_suffix(".qcow2")
        with TestHost(directory) as test_host:
            vm = template.start(test_host)
            vm.qmp("stop")
            vm.set_capabilities("mapped-ram")
            vm.qmp("migrate", uri=f"file:{self.file},offset={STREAM_OFFSET}")
            wait_migration(vm)
            vm.quit()
            shutil.move(vm.disk, self.disk)

    def write_header(self, xml: str) -> None:
        size = STREAM_OFFSET - SAVE_HEADER.size
        with self.file.open("r+b") as file:
            file.write(SAVE_HEADER.pack(b"LibvirtQemudSave", 2, size, 1, FORMAT_SPARSE, 0))
            file.write(xml.encode().ljust(size, b"\0"))
