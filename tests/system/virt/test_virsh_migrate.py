"""Live migration between two daemons."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Memcheck, wait_for
from harness.domain import build_metadata


@pytest.mark.parametrize(
    ("options", "uses_mig"),
    [
        pytest.param("", True, marks=pytest.mark.core),
        ("--parallel --parallel-connections 2", True),
        ("--parallel --parallel-connections 2 --compressed --comp-methods zstd", True),
        ("--postcopy --postcopy-after-precopy", False),
        ("--p2p --tunnelled", False),
    ],
)
def test_live_migration(other_host, running_domain, options, uses_mig):
    web = running_domain()
    web.migrate_over_link(other_host, *options.split())
    Memcheck(web).verify()
    status = other_host.run_halite_json("status", "web")
    assert status["in-effect"] == "save mig" and ("mig" in status) == uses_mig
    if uses_mig:
        sent = int(web.get_job_info()["data_processed"])
        assert status["mig"]["wire-size"] == pytest.approx(sent, rel=0.05)


def test_on_loopback_mig_runs_or_logs_its_fallback(host, other_host, running_domain):
    web = running_domain()
    web.migrate(other_host)
    Memcheck(web).verify()
    has_fallen_back = "a link that is faster than it" in host.read_log("web")
    assert ("mig" in other_host.run_halite_json("status", "web")) != has_fallen_back


def test_without_the_flag_migration_is_stock(other_host, running_domain):
    web = running_domain(build_metadata("<halite:save/>"))
    web.migrate_over_link(other_host)
    assert "mig" not in other_host.run_halite_json("status", "web")


def test_status_during_migration_and_abort(host, other_host, running_domain):
    web = running_domain()
    with ThreadPoolExecutor(1) as pool:
        migration = pool.submit(web.migrate, other_host, "--bandwidth", 1)
        savings = wait_for(
            lambda: host.run_halite_json("status", "web").get("mig"), "MiG", interval=0.1
        )
        web.virsh("domjobabort")
        assert "canceled" in str(migration.exception())
    assert savings["direction"] == "out" and savings["ram-size"] > savings["wire-size"]
    web.restore(web.save())
    Memcheck(web).verify()


def test_tunnelled_migration_of_a_paused_guest_is_not_treated_as_a_save(other_host, running_domain):
    web = running_domain()
    web.virsh("suspend")
    web.migrate(other_host, "--p2p", "--tunnelled")
    assert "image" not in other_host.run_halite_json("status", "web")
    web.virsh("resume")
    Memcheck(web).verify()


def test_migration_immediately_after_a_sparse_restore(other_host, running_domain):
    web = running_domain()
    web.restore(web.save("--image-format", "sparse"))
    web.migrate(other_host)
    Memcheck(web).verify()
    assert other_host.run_halite_json("verify", web.save())["ok"]
