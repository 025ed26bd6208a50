"""At any point of a save, load or migration, any command succeeds or is rejected."""

import collections
import contextlib
import os
import shutil

import pytest
from random_commands import (
    CommandGenerator,
    assert_pattern_intact,
    create_config,
    restore_running_state,
    wait_until_idle,
)

from harness import wait_for
from harness.accel import SLOWDOWN
from harness.assertions import assert_resources_released
from harness.checkpoint import save_checkpoint
from harness.cli import run_halite

SEED = int(os.environ.get("HALITE_SEED", 1))
CAPABILITIES = "halite", "background-snapshot", "pause-before-switchover", "multifd", "mig"
SCALES = [1, pytest.param(10, marks=[pytest.mark.long, pytest.mark.timeout(3000)])]


@pytest.fixture
def generator(test_host):
    generator = CommandGenerator(test_host.directory, SEED)
    yield generator
    print(*generator.history[-30:], sep="\n")


def start_migration(vm, uri, *capabilities):
    states = [{"capability": name, "state": name in capabilities} for name in CAPABILITIES]
    vm.qmp("migrate-set-capabilities", capabilities=states)
    vm.set_parameters(halite_level=1, halite_buffer_size=0, halite_trace_time=3, mig_level=0)
    vm.qmp("migrate", uri=uri)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("live", [False, True])
def test_random_commands_during_saves(test_host, generator, live, scale):
    vm = test_host.start(create_config(test_host.directory))
    image = test_host.directory / "image"
    results = collections.Counter()
    for index in range(scale * 250 // SLOWDOWN):
        capabilities = ["halite", *["background-snapshot"] * live]
        capabilities += ["pause-before-switchover"] * (index % 4 == 0)
        generator.history.append(f"save with {capabilities}")
        start_migration(vm, f"file:{image}", *capabilities)
        generator.run_random_commands(vm)
        results[wait_until_idle(vm)] += 1
        restore_running_state(vm)
    assert results["completed"] > results.total() / 2 and results["cancelled"]
    assert_pattern_intact(vm, test_host.directory)
    start_migration(vm, f"file:{image}", "halite")
    assert wait_until_idle(vm) == "completed"
    assert_resources_released(vm)
    run_halite("verify", image, check=True)


def test_reset_at_the_start_of_a_live_save(test_host):
    vm = test_host.start(create_config(test_host.directory))
    for _ in range(200 // SLOWDOWN):
        start_migration(vm, f"file:{test_host.directory}/image", "halite", "background-snapshot")
        vm.qmp("system_reset")
        assert wait_until_idle(vm) == "completed"
    assert vm.get_status() == "running"


@pytest.mark.parametrize("scale", SCALES)
def test_random_commands_during_loads(test_host, generator, scale):
    source = test_host.start(create_config(test_host.directory))
    image = save_checkpoint(source)
    source.quit()
    commands_during_load = 0
    for _ in range(scale * 80 // SLOWDOWN):
        vm = test_host.start(source.config, incoming="defer")
        vm.set_parameters(halite_record_time=generator.random.choice([0, 30, 60_000]))
        vm.qmp("migrate-incoming", uri=f"file:{image}")
        generator.run_random_commands(vm)
        wait_for(lambda vm=vm: vm.get_status() != "inmigrate", "the restore", interval=0.001)
        commands_during_load += vm.qmp("query-halite")["status"] == "loading"
        for _ in range(3):
            generator.run_random_commands(vm)
        wait_until_idle(vm)
        restore_running_state(vm)
        assert_pattern_intact(vm, test_host.directory)
        assert vm.quit() == 0
        vm.close()
        shutil.rmtree(vm.directory)
        test_host.vms.remove(vm)
    assert commands_during_load


@pytest.mark.parametrize("scale", SCALES)
def test_random_commands_during_mig_migrations(test_host, generator, scale):
    source = test_host.start(create_config(test_host.directory))
    results = collections.Counter()
    for index in range(scale * 80 // SLOWDOWN):
        capabilities = ["mig", *["multifd"] * (index % 2)]
        # A separate disk, since "cont" on a completed source would reacquire a shared disk's lock.
        destination = test_host.start(
            create_config(test_host.directory, f"disk-{index}"), incoming="defer"
        )
        destination.set_capabilities(*capabilities)
        uri = f"unix:{destination.directory}/in"
        destination.qmp("migrate-incoming", uri=uri)
        start_migration(source, uri, *capabilities)
        for _ in range(2):
            generator.run_random_commands(source)
        status = wait_until_idle(source)
        if status == "completed":
            # A command may have started a later migration, to a file.
            with contextlib.suppress(ConnectionError):
                wait_for(lambda vm=destination: vm.get_status() != "inmigrate", "the destination")
        results[status] += 1
        if status == "completed" and destination.is_alive():
            source, destination = destination, source
        destination.close()
        test_host.vms.remove(destination)
        restore_running_state(source)
        assert_pattern_intact(source, test_host.directory)
    assert results["completed"] > results.total() / 2
