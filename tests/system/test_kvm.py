"""KVM-only paths: asynchronous page faults, and a vhost thread that accesses guest RAM."""

import pytest

from harness import Config, Memcheck, migrate, save
from harness.checkpoint import save_checkpoint, wait_loaded
from harness.migration import MAX_DOWNTIME_MS
from harness.slow_load import SlowLoad

pytestmark = pytest.mark.nested

# Sends frames with a private EtherType in a loop, and exits if an echoed frame is corrupt.
ECHO_SCRIPT = r"""
    socket(S, 17, 3, 0xb588) and bind(S, pack("S n i x12", 17, 0x88b5, $ARGV[0])) or die $!;
    for ($n = 1;; $n++) {
        send(S, "\xff" x 6 . "\2" x 6 . "\x88\xb5" . pack("N", $n) x 300, 0);
        vec($ready, fileno(S), 1) = 1;
        while (select($ready, undef, undef, 0.01) > 0) {
            sysread(S, $frame, 2000);
            substr($frame, 14) eq substr($frame, 14, 4) x 300 or die "a wrong frame";
            open(F, ">/run/echo.new") and print F ++$good and close(F);
            rename("/run/echo.new", "/run/echo");
        }
    }
"""
START_ECHO = f"""
    memcheck start -m 16 -t 1 -r 4; echo 0 >/run/echo
    nic=$(dirname $(grep -l 02:02:02:02:02:02 /sys/class/net/*/address))
    busybox ip link set ${{nic##*/}} up
    perl -e '{ECHO_SCRIPT}' $(cat $nic/ifindex) >/run/echo.errors 2>&1 &
"""
# For a new network namespace: a tap device that echoes each frame back to the guest.
LOOPBACK_TAP = """
    ip tuntap add tap0 mode tap vnet_hdr && ip link set tap0 up && tc qdisc add dev tap0 ingress &&
    tc filter add dev tap0 ingress matchall action mirred egress redirect dev tap0 && exec "$@"
"""


def test_guest_runs_other_tasks_while_one_waits_for_its_page(memcheck_guest, test_host):
    def count_async_pf_interrupts(vm):
        return sum(map(int, vm.run("grep HYP: /proc/interrupts").split()[1:3]))

    source = memcheck_guest()
    before = count_async_pf_interrupts(source)
    load = SlowLoad(test_host, source, save_checkpoint(source))
    Memcheck(load.vm.resume()).verify()
    assert count_async_pf_interrupts(load.vm) > before
    assert load.finish()["status"] == "completed"


def assert_echoes(vm):
    vm.run(
        "n=$(cat /run/echo); until [ $(cat /run/echo) -gt $((n + 20)) -o -s /run/echo.errors ];"
        " do sleep 0.2; done; ! grep . /run/echo.errors"
    )
    Memcheck(vm).verify()


def test_vhost_net(test_host):
    nic = ["-netdev", "tap,id=tap,ifname=tap0,script=no,downscript=no,vhost=on"]
    nic += ["-device", "virtio-net-pci,netdev=tap,mac=02:02:02:02:02:02,romfile=,addr=0x10"]
    vm = test_host.start(Config(args=nic, prefix=["unshare", "-n", "sh", "-c", LOOPBACK_TAP, "sh"]))
    vm.run(START_ECHO, 600)
    assert_echoes(vm)
    assert "/dev/vhost-net" in vm.process.get_fd_targets()

    save(vm, test_host.directory / "live", "halite", "background-snapshot")
    assert vm.qmp("query-halite")["traced-faults"]
    assert_echoes(vm)
    vm.kill()
    vm = test_host.restore(vm, test_host.directory / "live")
    assert_echoes(vm.resume())
    assert wait_loaded(vm)["lazy"]

    destination = test_host.start_destination(vm)
    vm.set_parameters(downtime_limit=MAX_DOWNTIME_MS)
    migrate(vm, destination, "mig")
    assert_echoes(destination.resume())
