"""`millrace doctor`, on this host and on imagined ones, whose /sys and /dev are plain folders."""

import errno
import re
import subprocess

import pytest

from support.broker import MILLRACE
from support.cli import Tool
from support.commands import without_io_uring
from support.marks import millrace_only, needs_root

pytestmark = millrace_only

NIC, SIBLING = "0000:3b:00.0", "0000:3b:00.1"
NODE = "sys/devices/system/node/node1"
HUGE_PAGES = f"{NODE}/hugepages/hugepages-2048kB"
GROUP = "sys/kernel/iommu_groups/7"
imagines_a_host = needs_root("mount folders in a namespace of its own")


class Host:
    """At first it is ready for DPDK."""

    def __init__(self, root):
        self.root = root
        self.prefix = []
        self.add_device(NIC, "vfio-pci")
        self.write("dev/vfio/7", "")
        self.write(f"{HUGE_PAGES}/free_hugepages", 1024)
        self.write(f"{HUGE_PAGES}/nr_hugepages", 1024)
        self.write(f"{NODE}/cpu0", "")
        self.write(f"{NODE}/cpulist", "8-15")

    def write(self, name, value):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(f"{value}\n")

    def describe(self, device, **facts):
        for name, value in facts.items():
            self.write(f"sys/bus/pci/devices/{device}/{name}", value)

    def link(self, device, name, target):
        path = self.root / "sys/bus/pci/devices" / device / name
        path.unlink(missing_ok=True)
        if target:
            path.symlink_to(target)

    def add_device(self, device, driver):
        self.describe(device, vendor="0x8086", numa_node=1, **{"class": "0x020000"})
        self.link(device, "driver", f"../../drivers/{driver}")
        self.link(device, "iommu_group", f"/{GROUP}")
        self.write(f"{GROUP}/devices/{device}", "")

    def examine(self):
        """The exit status, and the lines that are not "ok"."""
        script = 'mount --bind sys /sys && mount --bind dev /dev && exec "$@"'
        settings = [f"dpdk.device={NIC}", "dpdk.address=10.0.0.5/24", "shard.cpus=0"]
        words = [word for each in [*settings, "log.dirs=/var/tmp"] for word in ("--override", each)]
        command = ["unshare", "--mount", "sh", "-c", script, "sh", *self.prefix, MILLRACE, "doctor"]
        result = subprocess.run(
            [*command, *words], cwd=self.root, capture_output=True, text=True, check=False
        )
        assert re.search(r"^\d+ ok, ", result.stdout, re.MULTILINE), result.stderr
        # The real host decides the rest.
        pattern = r"^(?:WARN|FAIL)  (?!filesystem|kernel|io_uring|limits +only).*\n.*"
        findings = re.findall(pattern, result.stdout, re.MULTILINE)
        return result.returncode, [" ".join(finding.split()) for finding in findings]


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def keep_the_kernel_driver(host):
    host.link(NIC, "driver", "../../drivers/ice")
    host.describe(NIC, **{"net/ens1f0": ""})


def leave_few_huge_pages(host):
    host.write(f"{HUGE_PAGES}/free_hugepages", 1)
    host.write(f"{HUGE_PAGES}/nr_hugepages", 5000)


def limit_locked_memory(host):
    host.prefix = ["prlimit", "--memlock=8388608", "setpriv", "--bounding-set=-ipc_lock"]


def turn_the_iommu_off(host):
    host.write(f"{GROUP}/name", "vfio-noiommu")
    host.write("dev/vfio/noiommu-7", "")


FAULTS = {
    "driver": (
        keep_the_kernel_driver,
        f"FAIL driver .* to ice, .*uses ens1f0 to mend: driverctl set-override {NIC} vfio-pci",
    ),
    "group": (
        lambda host: host.add_device(SIBLING, "ice"),
        f"FAIL driver {SIBLING} shares IOMMU group 7 .* set-override {SIBLING} vfio-pci",
    ),
    "access": (
        lambda host: (host.root / "dev/vfio/7").unlink(),
        "FAIL driver .* to mend: chown 0 /dev/vfio/7",
    ),
    "mellanox": (
        lambda host: host.describe(NIC, vendor="0x15b3"),
        f"FAIL driver .* to mend: driverctl unset-override {NIC}",
    ),
    "disk": (
        lambda host: host.describe(NIC, **{"class": "0x010802"}),
        "FAIL device .* not a network device to mend: set dpdk.device .*",
    ),
    "huge pages": (
        leave_few_huge_pages,
        rf"FAIL huge pages 2 MiB .* to mend: echo 5\d\d\d > /{HUGE_PAGES}/nr_hugepages",
    ),
    "memlock": (limit_locked_memory, "FAIL limits .* only 8 may be locked to mend: prlimit .*"),
    "iommu": (turn_the_iommu_off, "WARN IOMMU there is none.* intel_iommu=on .*"),
    "numa": (
        lambda host: (host.root / NODE / "cpu0").unlink(),
        "WARN NUMA the NIC is on node 1 .* to mend: set shard.cpus=8-15",
    ),
    "governor": (
        lambda host: host.write(
            "sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", "powersave"
        ),
        "WARN governor CPU 0 is governed by powersave.* to mend: echo performance .*",
    ),
}


@imagines_a_host
def test_a_ready_host_has_no_finding(host):
    assert host.examine() == (0, [])


@imagines_a_host
@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_found_alone_with_its_remedy(host, fault):
    spoil, expected = FAULTS[fault]
    spoil(host)
    status, (finding,) = host.examine()
    assert re.fullmatch(expected, finding)
    assert status == finding.startswith("FAIL")


@pytest.mark.sanitize
def test_it_checks_a_host_without_dpdk_and_changes_nothing(tmp_path):
    report = "\n".join(Tool("doctor").lines("--override", f"log.dirs={tmp_path}/new"))
    for topic in ("kernel", "io_uring", "limits", "filesystem", "huge pages", "IOMMU", "NUMA"):
        assert re.search(f"^(ok  |WARN)  {topic} ", report, re.MULTILINE)
    assert not list(tmp_path.iterdir())


def test_a_folder_that_cannot_be_made_is_shown_as_text(tmp_path):
    (tmp_path / "file").touch()
    path = f"{tmp_path}/file/it's \N{RIGHT-TO-LEFT OVERRIDE}"
    report = Tool("doctor").run("--override", f"log.dirs={path}", status=1).stdout.decode()
    assert re.search(r"FAIL +filesystem .*\n.* install -d -o \d+ '.*/it'\S+s ", report)
    assert report.isascii()


@needs_root("mount a filesystem")
def test_a_folder_in_memory_gets_a_warning(tmpfs):
    report = Tool("doctor").run("--override", f"log.dirs={tmpfs.path}").stdout.decode()
    assert re.search("WARN +filesystem .* no record survives a power loss", report)


@pytest.mark.parametrize(
    ("backend", "status", "line"),
    [
        ("auto", 0, r"WARN +io_uring .*will use epoll.*\n.*to mend: .*seccomp"),
        ("io_uring", 1, r"FAIL +io_uring .*\n.*to mend: .*seccomp"),
        ("epoll", 0, r"ok +io_uring .*not needed"),
    ],
)
def test_blocked_io_uring_is_a_failure_only_if_it_is_required(backend, status, line):
    command = [*without_io_uring(errno.EPERM), MILLRACE, "doctor"]
    command += ["--override", f"io.backend={backend}"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == status
    assert re.search(line, result.stdout)
