"""Build Horovod into the Python environment that runs this script, unless it already works there.

Horovod's last release predates the C++ standard that torch now needs, so its build files are patched.
Needs torch, CMake, make and a C++20 compiler. The build is for the CPU, unless HOROVOD_GPU_OPERATIONS
is set (to NCCL), as Horovod's own installation guide describes.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

VERSION = "0.28.1"
SHA256 = "92a43f5a94c43907a56805bad15f19700c62ffc83b7ca483f9e104e229f67ef0"

OPTIONS = {
    "HOROVOD_WITH_PYTORCH": "1",
    "HOROVOD_WITH_GLOO": "1",
    "HOROVOD_WITHOUT_MPI": "1",
    "HOROVOD_WITHOUT_TENSORFLOW": "1",
    "HOROVOD_WITHOUT_MXNET": "1",
    # CMake 4 refuses the old minimum versions that the bundled libraries declare.
    "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
}

# File, old text, new text.
PATCHES = [
    ("CMakeLists.txt", "set(CMAKE_CXX_STANDARD 14)", "set(CMAKE_CXX_STANDARD 17)"),
    ("horovod/torch/CMakeLists.txt", "set(CMAKE_CXX_STANDARD 14)", "set(CMAKE_CXX_STANDARD 20)"),
    # Debug symbols, and a second gloo for an ABI that torch has dropped, only cost time.
    ("setup.py", "'RelWithDebInfo'", "'Release'"),
    ("setup.py", "['--config', config]", "['--config', config, '--target', 'pytorch']"),
]
# Without this, a CUDA toolkit anywhere on the machine makes a GPU build.
CPU_PATCH = (
    "cmake/Modules/FindPytorch.cmake",
    'string(TOUPPER "${Pytorch_CUDA}" Pytorch_CUDA)',
    "set(Pytorch_CUDA FALSE)",
)


def is_working() -> bool:
    """False also for a build against another release of torch, which Horovod refuses to load."""
    check = "import horovod.torch as hvd; assert hvd.gloo_built()"
    return subprocess.run([sys.executable, "-c", check], capture_output=True, check=False).returncode == 0


def pip(*arguments: str | Path) -> None:
    # MAKEFLAGS is replaced, because a calling make names its job server there, which pip does not pass on.
    environment = {**os.environ, **OPTIONS, "MAKEFLAGS": f"-j{min(os.cpu_count() or 1, 8)}"}
    if subprocess.run([sys.executable, "-m", "pip", *arguments], env=environment, check=False).returncode:
        sys.exit(f"Horovod was not built: pip {arguments[0]} failed, for the reason above.")


def fetch_source(folder: Path) -> Path:
    pip("download", "--no-deps", "--no-build-isolation", "--dest", folder, f"horovod=={VERSION}")
    archive = folder / f"horovod-{VERSION}.tar.gz"
    if not archive.exists() or hashlib.sha256(archive.read_bytes()).hexdigest() != SHA256:
        sys.exit(f"The package index did not give the published {archive.name}. Check pip's index.")
    with tarfile.open(archive) as source:
        source.extractall(folder, filter="data")
    return folder / f"horovod-{VERSION}"


def patch(source: Path) -> None:
    for name, old, new in PATCHES if os.environ.get("HOROVOD_GPU_OPERATIONS") else [*PATCHES, CPU_PATCH]:
        path = source / name
        path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")


def main() -> None:
    if is_working():
        print("Horovod is already installed.")
        return
    if missing := [program for program in ("cmake", "make", "c++") if not shutil.which(program)]:
        sys.exit(f"Building Horovod needs {', '.join(missing)}. On Debian: apt install cmake g++ make")
    pip("install", "setuptools", "wheel", "packaging", "cloudpickle", "psutil", "pyyaml")
    with tempfile.TemporaryDirectory() as folder:
        source = fetch_source(Path(folder))
        patch(source)
        pip("install", "--no-build-isolation", "--no-deps", "--force-reinstall", source)
    if not is_working():
        sys.exit("Horovod was built, but does not load. To see why: python -c 'import horovod.torch'")


if __name__ == "__main__":
    main()
