"""A lazy restore that tests/system/flaky-disk.c throttles."""

import threading
from pathlib import Path
from typing import Any

from .host import TestHost
from .migration import wait_migration
from .paths import BUILD
from .qmp import Json
from .vm import VM
from .wait import wait_for


class SlowLoad:
    """A restore whose background loader is throttled, so the guest's pages come by demand fault."""

    def __init__(self, test_host: TestHost, source: VM, image: Path, **changes: Any) -> None:
        self.image = image
        self._slow_flag_file = image.with_name(image.name + ".slow")
        self._eio_flag_file = image.with_name(image.name + ".eio")
        self._slow_flag_file.touch()
        preload = ["env", f"LD_PRELOAD={BUILD / 'native/flaky-disk.so'}", f"FLAKY_IMAGE={image}"]
        self.vm = test_host.restore(source, image, prefix=preload, **changes)
        wait_migration(self.vm)
        self.assert_loading()

    def assert_loading(self) -> None:
        info = self.vm.qmp("query-halite")
        assert info["status"] == "loading" and info["needs-image"] and info["remaining"], info

    def fail_reads(self, fail: bool = True) -> None:
        if fail:
            self._eio_flag_file.touch()
        else:
            self._eio_flag_file.unlink()

    def unthrottle(self) -> None:
        self._slow_flag_file.unlink(missing_ok=True)

    def unthrottle_after_delay(self) -> None:
        """Unthrottle in 1 s, for a caller that is about to block until the load completes."""
        threading.Timer(1, self.unthrottle).start()

    def finish(self) -> Json:
        self.unthrottle()
        wait_for(lambda: self.vm.qmp("query-halite")["status"] != "loading", "the end of the load")
        info: Json = self.vm.qmp("query-halite")
        return info
