"""A check that a guest's memory and disk are from the same point in time."""

from .memcheck import Guest

# Write sector n with O_DIRECT, for n = 1, 2, ...  Sector n must be empty beforehand, which fails if
# the disk is newer than memory.  Sector n - 1 must be written, which fails if the disk is older.
_WRITER_SCRIPT = """
read_sector() { dd if=/write-log skip=$1 count=1 iflag=direct status=none | tr -d '\\0'; }
write_sector() { echo $1 | dd of=/write-log seek=$1 oflag=direct conv=notrunc,sync status=none; }
dd if=/dev/zero of=/write-log bs=1M count=2 conv=fsync status=none
write_sector 0
n=1
while :; do
    [ "$(read_sector $((n - 1)))" = $((n - 1)) ] && [ -z "$(read_sector $n)" ] ||
        touch /run/inconsistent
    write_sector $n
    n=$((n + 1))
    touch /run/step
done </dev/null >/dev/null 2>&1 &
"""
_CHECK_SCRIPT = """
for _ in 1 2 3; do
    rm -f /run/step
    until [ -e /run/step ]; do sleep 0.02; done
done
ls /run
"""


class WriteLog:
    def __init__(self, guest: Guest) -> None:
        self._guest = guest
        guest.run(_WRITER_SCRIPT)
        assert self.is_consistent()

    def is_consistent(self) -> bool:
        """Wait for three more writes, and return whether all so far found the expected sectors."""
        return "inconsistent" not in self._guest.run(_CHECK_SCRIPT).split()
