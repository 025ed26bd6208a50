"""The benchmarks' guests, warmed up once and cached under build/."""

from harness import BUILD, STOCK, Config, Template, TestHost
from harness.paths import SOURCE_ROOT

MEMORY = 2048
WARM_UP_SCRIPTS = SOURCE_ROOT / "tests/guest/warm"
SCRATCH_DIRECTORY = BUILD / "bench/scratch"


def create_test_host() -> TestHost:
    """Create a TestHost on the disk of build/, the "fast" disk.  /tmp may be a tmpfs."""
    return TestHost(SCRATCH_DIRECTORY)


def get_warm_template(guest: str, memory: int = MEMORY) -> Template:
    """`guest` is "server" or "desktop".  The first call for each takes minutes under TCG."""
    config = Config(qemu=STOCK, guest=guest, memory=memory)
    return Template(config, BUILD / "cache", (WARM_UP_SCRIPTS / guest).read_text())
