"""Set up the virtual environment that the Makefile runs in. It borrows this Python's torch, and never replaces one."""

from __future__ import annotations

import argparse
import importlib.util
import re
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Pinned, so that pip takes the small "+cpu" build wherever one of its indexes has it.
TORCH_WITHOUT_GPU = "torch==2.13.0"


class Environment:
    def __init__(self, folder: Path) -> None:
        self.folder, self.python = folder, folder / "bin" / "python"

    def create(self) -> None:
        venv.create(self.folder, symlinks=True)
        if torch := importlib.util.find_spec("torch"):
            # --system-site-packages would miss the packages of an active virtual environment.
            known = [*site.getsitepackages(), site.getusersitepackages(), str(Path(str(torch.origin)).parents[1])]
            lines = [f"import site; site.addsitedir({path!r})\n" for path in sys.path if path in known]
            Path(self.ask("import site; print(site.getsitepackages()[0])"), "borrowed.pth").write_text("".join(lines))

    def ask(self, code: str) -> str:
        return subprocess.check_output([self.python, "-c", code], text=True).strip()

    def has(self, module: str) -> bool:
        return self.ask(f"import importlib.util as u; print(bool(u.find_spec({module!r})))") == "True"

    def install(self, *arguments: str) -> None:
        print("installing", *[argument for argument in arguments if argument[0] != "-"], flush=True)
        subprocess.run([self.python, "-m", "pip", "install", "--quiet", *arguments], check=True)

    def requirements(self, extra: str) -> list[str]:
        """All but torch: asked for it, pip would also "mend" the Triton that came with it."""
        listed = self.ask("import importlib.metadata as m; print(*m.requires('tritongemm'), sep='\\n')")
        pairs = (line.partition(";")[::2] for line in listed.splitlines())
        return [name for name, only in pairs if not re.match(r"torch\b", name) and (not only or f'"{extra}"' in only)]


def set_up(environment: Environment, extra: str, triton: str) -> None:
    if not environment.python.exists():
        environment.create()
    if not environment.has("pip"):
        if not environment.has("ensurepip"):
            sys.exit(f"{sys.executable} cannot set up pip; on Debian and Ubuntu, install python3-venv")
        environment.ask("import ensurepip; ensurepip.bootstrap()")
    if not environment.has("torch"):
        if Path("/dev/kfd").exists():
            print(f"To run on this AMD GPU, install a ROCm build of torch and delete {environment.folder}.")
        environment.install("torch" if shutil.which("nvidia-smi") else TORCH_WITHOUT_GPU)
    if triton or not environment.has("triton"):
        environment.install("--upgrade", triton or "triton>=3.6")
    # With no build isolation, a machine that has every package needs no network.
    environment.install("setuptools>=70.1")
    environment.install("--no-deps", "--no-build-isolation", "--editable", str(ROOT))
    environment.install(*environment.requirements(extra))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--extra", default="base", help="a group of optional dependencies")
    parser.add_argument("--triton", default="", help="a requirement to install even if there is a Triton")
    options = parser.parse_args()
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit(f"tritongemm needs Python 3.10 or newer, and {sys.executable} is older; give make PYTHON=...")
    stamp, wanted = options.folder / f"ready-{options.extra}", options.triton + (ROOT / "pyproject.toml").read_text()
    if not (stamp.exists() and stamp.read_text() == wanted):
        try:
            set_up(Environment(options.folder), options.extra, options.triton)
        except subprocess.CalledProcessError:
            sys.exit(f"{options.folder} could not be set up; the cause is above")
        stamp.write_text(wanted)


if __name__ == "__main__":
    main()
