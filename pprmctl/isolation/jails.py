"""Command prefixes that put a program in new Linux namespaces: no network, no other processes, the system's and
Python's libraries read-only, and an empty /tmp in memory."""

import shutil
import site
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

# Takes the new root, the size of /tmp, the folders to mount, --, and the program. Dropping capabilities stops it from
# undoing the mounts, and a shell stays as process 1, which would ignore the signal for spent time.
_WITH_UTIL_LINUX = """
set -e; PATH=/usr/sbin:/usr/bin:/sbin:/bin; root=$1; scratch=$2; shift 2
mount -t tmpfs -o size=1m none "$root"; cd "$root"; mkdir tmp dev proc old
mount -t tmpfs -o size="$scratch" none tmp
for device in null zero urandom; do : >dev/$device; mount --bind /dev/$device dev/$device; done
while [ "$1" != -- ]; do mkdir -p ".$1"; mount --bind "$1" ".$1"; mount -o remount,bind,ro ".$1"; shift; done; shift
mount -t proc -o ro none proc || true
pivot_root . old; umount --no-mtab --no-canonicalize --lazy /old; mount --no-mtab -o remount,bind,ro /; cd /tmp
exec setpriv --no-new-privs --bounding-set=-all --inh-caps=-all /bin/sh -c '"$@"; exit $?' init "$@"
"""


@dataclass(frozen=True)
class Room:
    """What a program in a jail gets besides the libraries."""

    # Mounted read-only.
    folders: tuple[Path, ...] = ()
    scratch_bytes: int = 2**26
    # Whether it needs /proc, as programs do that look for their own files. It shows the jail's processes only.
    needs_proc: bool = False


def libraries() -> list[str]:
    """Returns this interpreter's site-packages folders, which sandboxed code may import from."""
    return [folder for folder in site.getsitepackages() if Path(folder).is_dir()]


def _mounted_folders(room: Room) -> list[str]:
    """Never an environment's whole folder, which may be a project's or a home."""
    prefixes = dict.fromkeys(("/usr", "/", sys.base_prefix, str(Path(sys.executable).resolve().parents[1])))
    folders = (Path(prefix, name) for prefix in prefixes for name in ("bin", "sbin", "lib", "lib64"))
    present = [str(folder) for folder in (*folders, *room.folders) if folder.is_dir()]
    return list(dict.fromkeys([*present, *libraries()]))


def _bubblewrap(_: Path, room: Room) -> list[str] | None:
    if (program := shutil.which("bwrap")) is None:
        return None
    binds = [part for folder in _mounted_folders(room) for part in ("--ro-bind", folder, folder)]
    isolation_flags = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    scratch = ["--size", str(room.scratch_bytes), "--tmpfs", "/tmp", "--chdir", "/tmp"]
    devices = [part for name in ("null", "zero", "urandom") for part in ("--dev-bind", *[f"/dev/{name}"] * 2)]
    proc = ["--proc", "/proc", "--remount-ro", "/proc"] if room.needs_proc else []
    return [program, *isolation_flags, *scratch, *binds, *devices, *proc, "--remount-ro", "/", "--"]


def _namespaces(empty_folder: Path, room: Room) -> list[str] | None:
    unshare, setpriv = shutil.which("unshare"), shutil.which("setpriv")
    if unshare is None or setpriv is None:
        return None
    isolation_flags = ["--map-root-user", "--mount", "--net", "--ipc", "--uts", "--pid", "--fork", "--kill-child"]
    script = ["/bin/sh", "-c", _WITH_UTIL_LINUX, "jail", str(empty_folder), str(room.scratch_bytes)]
    return [setpriv, "--pdeathsig", "KILL", unshare, *isolation_flags, *script, *_mounted_folders(room), "--"]


# Best first. Each takes an empty folder, and gives None if its programs are missing.
JAILS: dict[str, Callable[[Path, Room], list[str] | None]] = {"bubblewrap": _bubblewrap, "namespaces": _namespaces}
