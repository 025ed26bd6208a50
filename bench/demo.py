"""Save, restore and migrate a guest with virsh, before and after `halite enable`."""

from collections.abc import Sequence

from harness import Config
from harness.domain import LINK_MBITS, Domain
from harness.libvirt import LibvirtHost
from harness.units import MIB

from .lib.guests import create_test_host
from .lib.report import print_table
from .lib.samples import Timings
from .lib.virsh import ZSTD_MIGRATION, SaveRestoreCycle, add_host

MEMORY = 1024
REPEATS = 3

# Fill the guest's page cache, as a real workload would.
FILL_PAGE_CACHE = "tar -cf /var/tmp/usr.tar -C / usr && sync"

# The options of `virsh save` and `virsh restore`
type SaveMethods = dict[str, tuple[list[str], list[str]]]
DIRECT = ["--parallel-channels", "4", "--bypass-cache"]
STOCK_METHODS: SaveMethods = {
    "stock, defaults": ([], []),
    "stock, zstd": (["--image-format", "zstd"], []),
    "stock, sparse": (["--image-format", "sparse", *DIRECT], DIRECT),
}
HALITE = "Halite, defaults"
HALITE_METHODS: SaveMethods = {
    HALITE: ([], []),
    "Halite, sparse": (["--image-format", "sparse"], []),
}


def run_and_print(host: LibvirtHost, command: str) -> None:
    print(f"# {command}\n{host.run(*command.split()).strip()}\n", flush=True)


def run_lifecycle(
    web: Domain,
    destination: LibvirtHost,
    methods: SaveMethods,
    migration_options: Sequence[str] = (),
) -> tuple[dict[str, Timings], float]:
    """Boot, run a workload, save and restore, migrate to `destination`, and destroy.

    Return the results of each of `methods`, and the MiB that the migration sent.
    """
    run_and_print(web.host, "virsh start web")
    web.run(FILL_PAGE_CACHE)
    cycles = {name: SaveRestoreCycle(web, web.directory, *methods[name]) for name in methods}
    for _ in range(REPEATS):
        for name, cycle in cycles.items():
            print(f"# virsh save web web.img && virsh restore web.img  # {name}", flush=True)
            cycle.save()
            cycle.restore()
            cycle.wait_loaded()
    run_and_print(web.host, "halite status web")

    command = " ".join(["virsh migrate --live web OTHER", *migration_options])
    print(f"# {command}  # over {LINK_MBITS} Mbit/s\n", flush=True)
    web.migrate_over_link(destination, *migration_options)
    sent_mib = int(web.get_job_info()["data_processed"]) / MIB
    web.run("sync")
    web.virsh("destroy")
    return {name: cycle.results for name, cycle in cycles.items()}, sent_mib


def main() -> None:
    with create_test_host() as test_host:
        first, second = add_host(test_host), add_host(test_host)
        print(f"Two libvirt hosts, and a Debian guest with nginx and {MEMORY} MiB of RAM\n")
        config = Config(memory=MEMORY, vmcoreinfo=False)
        web = test_host.enter_context(Domain(first, config, http=True)).define()
        stock, stock_sent = run_lifecycle(web, second, STOCK_METHODS, ZSTD_MIGRATION)
        run_and_print(second, "halite enable web")
        halite, halite_sent = run_lifecycle(web, first, HALITE_METHODS)

    stock["stock, zstd"]["sent"].append(stock_sent)
    halite[HALITE]["sent"].append(halite_sent)
    formats = {"size": ".0f", "save": ".2f", "reply": ".2f", "sent": ".0f"}
    ratios = (
        min(results[key].median for results in stock.values() if results[key])
        / halite[HALITE][key].median
        for key in formats
    )
    print_table(
        f"Through virsh; cold cache, median and range of {REPEATS} runs",
        ["", "image, MiB", "save, s", "first HTTP reply, s", "migration, MiB"],
        [
            *(
                [name, *(format(results[key], spec) for key, spec in formats.items())]
                for name, results in (stock | halite).items()
            ),
            ["stock's best / Halite, defaults", *(f"{ratio:.1f}x" for ratio in ratios)],
        ],
    )


if __name__ == "__main__":
    main()
