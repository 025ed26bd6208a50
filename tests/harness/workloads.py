"""Guest workloads that several tests and benchmarks run."""

from .vm import VM

# Fills the guest's page cache from its base disk.
READ_FILES = "cat /usr/bin/* /usr/sbin/* >/dev/null 2>&1; :"


def start_random_updates(vm: VM, mib: int, rate: int) -> None:
    """Start rewriting `rate` random 64-byte records per second in a table of `mib` MiB."""
    table = f"fio --name=table --filename=/dev/shm/table --size={mib}m --buffer_compress_percentage"
    vm.run(f"{table}=90 --rw=write --bs=64k")
    updates = "--ioengine=mmap --rw=randwrite --bs=64 --norandommap --time_based --runtime=1d"
    vm.run(f"{table}=50 {updates} --invalidate=0 --rate_iops={rate} >/dev/null 2>&1 &")
