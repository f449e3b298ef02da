"""Command prefixes that put a program in new Linux namespaces: no network, no other processes, the system's and
Python's libraries read-only, and an empty /tmp in memory."""

import shutil
import site
import sys
from collections.abc import Callable
from pathlib import Path

_SCRATCH_BYTES = 2**26
# Takes the new root, the folders to mount, --, and the program. Dropping capabilities stops it from undoing the mounts,
# and a shell stays as process 1, which would ignore the signal for spent time.
_WITH_UTIL_LINUX = f"""
set -e; PATH=/usr/sbin:/usr/bin:/sbin:/bin; root=$1; shift
mount -t tmpfs -o size=1m none "$root"; cd "$root"; mkdir tmp dev proc old
mount -t tmpfs -o size={_SCRATCH_BYTES} none tmp
for device in null zero urandom; do : >dev/$device; mount --bind /dev/$device dev/$device; done
while [ "$1" != -- ]; do mkdir -p ".$1"; mount --bind "$1" ".$1"; mount -o remount,bind,ro ".$1"; shift; done; shift
mount -t proc -o ro none proc || true
pivot_root . old; umount --no-mtab --no-canonicalize --lazy /old; mount --no-mtab -o remount,bind,ro /; cd /tmp
exec setpriv --no-new-privs --bounding-set=-all --inh-caps=-all /bin/sh -c '"$@"; exit $?' init "$@"
"""


def libraries() -> list[str]:
    """Returns this interpreter's site-packages folders, which sandboxed code may import from."""
    return [folder for folder in site.getsitepackages() if Path(folder).is_dir()]


def _mounted_folders() -> list[str]:
    """Never an environment's whole folder, which may be a project's or a home."""
    prefixes = dict.fromkeys(("/usr", "/", sys.base_prefix, str(Path(sys.executable).resolve().parents[1])))
    folders = (Path(prefix, name) for prefix in prefixes for name in ("bin", "sbin", "lib", "lib64"))
    return list(dict.fromkeys([*(str(folder) for folder in folders if folder.is_dir()), *libraries()]))


def _bubblewrap(_: Path) -> list[str] | None:
    if (program := shutil.which("bwrap")) is None:
        return None
    binds = [part for folder in _mounted_folders() for part in ("--ro-bind", folder, folder)]
    isolation_flags = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    scratch = ["--size", str(_SCRATCH_BYTES), "--tmpfs", "/tmp", "--chdir", "/tmp"]
    devices = [part for name in ("null", "zero", "urandom") for part in ("--dev-bind", *[f"/dev/{name}"] * 2)]
    return [program, *isolation_flags, *scratch, *binds, *devices, "--remount-ro", "/", "--"]


def _namespaces(empty_folder: Path) -> list[str] | None:
    unshare, setpriv = shutil.which("unshare"), shutil.which("setpriv")
    if unshare is None or setpriv is None:
        return None
    isolation_flags = ["--map-root-user", "--mount", "--net", "--ipc", "--uts", "--pid", "--fork", "--kill-child"]
    script = ["/bin/sh", "-c", _WITH_UTIL_LINUX, "jail", str(empty_folder), *_mounted_folders(), "--"]
    return [setpriv, "--pdeathsig", "KILL", unshare, *isolation_flags, *script]


# Best first. Each takes an empty folder, and gives None if its programs are missing.
JAILS: dict[str, Callable[[Path], list[str] | None]] = {"bubblewrap": _bubblewrap, "namespaces": _namespaces}
