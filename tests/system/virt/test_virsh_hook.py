"""The hook that libvirt runs for each domain."""

from harness.domain import EMULATOR, STOCK_EMULATOR, build_metadata

HOOK = "/etc/libvirt/hooks/qemu.d/halite"


def test_hook_never_fails_or_writes_to_stdout(host):
    operations = "prepare start started reconnect restore migrate stopped release new"
    for operation in operations.split():
        for xml in "<domain", f"<domain><metadata>{build_metadata('<x/>')}</metadata></domain>":
            assert host.run(HOOK, "web", operation, "begin", "-", stdin=xml) == ""


def test_hook_accepts_invalid_utf8(host):
    xml = r"<domain><name>web</name><source file='caf\351'/></domain>"
    result = host.try_run("sh", "-c", f'printf "{xml}" | {HOOK} web prepare begin -')
    assert (result.returncode, result.stderr) == (0, "")


def test_hook_adds_apparmor_rules_only_while_a_domain_runs_on_halite(host, domain):
    web = domain()
    profile = f"/etc/apparmor.d/libvirt/libvirt-{web.uuid}"
    original = f"profile p {{\n  #include if exists <libvirt/libvirt-{web.uuid}.files>\n}}\n"
    host.run("install", "-Dm644", "/dev/stdin", profile, stdin=original)
    for operation, emulator, included in [
        ("prepare", STOCK_EMULATOR, False),
        ("prepare", EMULATOR, True),
        ("release", EMULATOR, False),
        ("prepare", EMULATOR, True),
        ("prepare", STOCK_EMULATOR, False),  # as after a crash of the host
    ]:
        host.run(HOOK, "web", operation, "begin", "-", stdin=web.build_xml("", emulator))
        text = host.run("cat", profile)
        assert ("<abstractions/libvirt-qemu-halite>" in text) if included else text == original
    assert "/dev/" not in host.run("cat", "/etc/apparmor.d/abstractions/libvirt-qemu.d/halite")
