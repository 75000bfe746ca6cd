"""A folder outside the checkout, with a fresh Python environment, in which to act as a new user."""

import os
import shlex
import site
import subprocess
import sys
from pathlib import Path

# Settings through which the checkout, or whoever started the check, could reach a command.
_INHERITED = ("PYTHONPATH", "PYTHONHOME", "MYPYPATH", "VIRTUAL_ENV", "MAKEFLAGS", "MAKELEVEL")


class CheckError(Exception):
    pass


def expect(condition, complaint):
    if not condition:
        raise CheckError(complaint)


class Newcomer:
    """With `offline`, no index is asked: this interpreter's packages show through instead."""

    def __init__(self, home, offline):
        self.home = home
        self.venv = home / "venv"
        self.log = home / "log.txt"
        self.offline = offline
        outside_any_venv = [
            folder
            for folder in os.environ["PATH"].split(os.pathsep)
            if not Path(folder, "../pyvenv.cfg").exists()
        ]
        (home / "tmp").mkdir()
        self.settings = {name: v for name, v in os.environ.items() if name not in _INHERITED} | {
            "PATH": os.pathsep.join([str(self.venv / "bin"), *outside_any_venv]),
            # pip builds in TMPDIR. ccache then sees the same relative paths in every build.
            "TMPDIR": str(home / "tmp"),
            "CCACHE_BASEDIR": str(home),
            "PIP_COMPILE": "0",  # few of the modules are ever imported
        }

        self.run(sys.executable, "-m", "venv", self.venv, *(["--without-pip"] if offline else []))
        self.packages = next(self.venv.glob("lib/python*/site-packages"))
        if offline:
            (self.packages / "offline.pth").write_text("\n".join(site.getsitepackages()))

    def run(self, *command, statuses=(0,), **settings):
        """The command's output, which is logged too. It must end with one of `statuses`."""
        words = [str(word) for word in command]
        with self.log.open("a+b") as log:
            log.write(f"$ {shlex.join(words)}\n".encode())
            log.flush()
            start = log.tell()
            status = subprocess.call(
                words,
                cwd=self.home,
                env=self.settings | settings,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            log.seek(start)
            output = log.read().decode(errors="replace")
        ending = "\n".join(output.splitlines()[-30:])
        expect(status in statuses, f"`{shlex.join(words)}` ended with status {status}:\n{ending}")
        return output

    def install(self, *arguments):
        index = ["--no-index"] if self.offline else []
        return self.run("python", "-m", "pip", "install", *index, *arguments)

    def hide_nvcc(self):
        """Gives the folders that hold it, since CMake looks in some that are not on the PATH."""
        folders = self.settings["PATH"].split(os.pathsep)
        usual = ["/usr/local/cuda/bin", "/usr/local/bin"]
        hidden = [folder for folder in (*folders, *usual) if Path(folder, "nvcc").exists()]
        self.settings["PATH"] = os.pathsep.join(f for f in folders if f not in hidden)
        self.settings.pop("CUDA_HOME", None)
        return hidden
