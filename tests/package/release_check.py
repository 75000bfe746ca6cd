"""Installs warpfuse in each way that a user might, outside the checkout, and runs the demo.

Each step has a fresh environment, made from the interpreter that runs this file.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from functools import cache
from pathlib import Path

from newcomer import CheckError, Newcomer, expect

ROOT = Path(__file__).resolve().parents[2]
WHEEL_BUDGET_MB = 45
# What a manylinux wheel may take from the system.
SYSTEM_LIBRARY = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so|ld-linux")
LICENSES = ("DLPack", "Highway", "OpenBLAS", "XLA", "libgomp", "nanobind", "robin-map")
CUDA_LICENSES = ("CUB", "CUDA", "libcu++")
# What stubtest says of any nanobind module. Its allowlist would also hide names that are missing.
NANOBIND_REMARK = re.compile(
    r"is not a function|metaclass differs|is a disjoint base|is a staticmethod but runtime is not"
    r"|__init__ is inconsistent, stub does not have \*args"
)


@cache
def has_gpu():
    if not shutil.which("nvidia-smi"):
        return False
    return subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True).returncode == 0


def make(user, options, target, pattern):
    """Make `target` in the checkout, and give its file in dist/."""
    user.run(
        *("make", "-C", ROOT, target, f"PYTHON={sys.executable}", f"VENV={user.home}/builder"),
        *(f"CUDA_ARCHITECTURES={options.architectures}", f"WERROR={options.werror}"),
        CCACHE_BASEDIR=str(ROOT),
    )
    return max((ROOT / "dist").glob(pattern), key=lambda file: file.stat().st_mtime)


def install_wheel(user, options):
    options.wheel = options.wheel or make(user, options, "wheel", "*.whl")
    user.install("--no-deps", "--ignore-installed", options.wheel)
    user.install(options.wheel)  # its dependencies


def cmake_settings(options):
    return [
        f"WARPFUSE_CUDA_ARCHITECTURES={options.architectures}",
        f"WARPFUSE_WERROR={options.werror}",
    ]


def install_from_source(user, options, source, *settings):
    defines = [f"--config-settings=cmake.define.{s}" for s in (*cmake_settings(options), *settings)]
    # Two folders deep, as the Makefile's builds are, for ccache's sake.
    return user.install("--verbose", source, "--config-settings=build-dir=build/pip", *defines)


def clone(user):
    user.run("git", "clone", "--quiet", ROOT, "source")
    return user.home / "source"


def run_demo(user, source, on_gpu, cuda_state, **settings):
    """`cuda_state` is a pattern for what `warpfuse info` says of CUDA."""
    for folder in ("examples", "scripts"):
        shutil.copytree(source / folder, user.home / folder, dirs_exist_ok=True)
    imported = user.run("python", "-c", "import warpfuse; print(warpfuse.__file__)").strip()
    expect(Path(imported).is_relative_to(user.packages), f"Python imported {imported}")

    user.install("-r", source / "requirements/demo.txt")
    if on_gpu and not user.offline:
        user.install("-r", source / "requirements/demo-gpu.txt")
    output = user.run("scripts/run-demo", **settings)

    said = re.search(r"^CUDA +(.*)", output, re.MULTILINE)
    expect(said, "`warpfuse info` said nothing of CUDA")
    expect(re.fullmatch(cuda_state, said[1]), f"CUDA is '{said[1]}', not '{cuda_state}'")
    device = "cuda" if on_gpu else "cpu"
    expect(f"Ran on {device}" in output, f"the demo did not run on {device}")
    chirps = re.findall(r"injected at index (\d+) and found at index (\d+)", output)
    expect(chirps and all(abs(int(a) - int(b)) <= 2 for a, b in chirps), "the demo lost its chirp")
    return f"the demo ran on {device}, and CUDA is {said[1]}"


def built_for(options):
    names = " and ".join(f"sm_{name}" for name in options.architectures.split(","))
    return rf"\(built for {names}\)"


def run_demo_of_cuda_build(user, options, source):
    state = "on" if has_gpu() else "off: .*"
    return run_demo(user, source, has_gpu(), f"{state} {built_for(options)}")


def expect_self_contained(user):
    for library in user.packages.glob("warpfuse*/*.so*"):
        for name, path in re.findall(r"(\S+) => (.*)", user.run("ldd", library)):
            is_its_own = path.startswith(str(user.packages / "warpfuse"))
            expect(is_its_own or SYSTEM_LIBRARY.match(name), f"{library.name} needs {name}: {path}")


def check_wheel(user, options):
    install_wheel(user, options)
    megabytes = options.wheel.stat().st_size / 1e6
    expect(megabytes < WHEEL_BUDGET_MB, f"it is {megabytes:.1f} MB, over {WHEEL_BUDGET_MB}")
    with zipfile.ZipFile(options.wheel) as wheel:
        shipped = {Path(name).stem for name in wheel.namelist() if "/third-party/" in name}
    missing = sorted({*LICENSES, *CUDA_LICENSES} - shipped)
    expect(not missing, f"it lacks the licences of {', '.join(missing)}")
    expect_self_contained(user)

    user.hide_nvcc()
    verdict = run_demo_of_cuda_build(user, options, ROOT)
    if has_gpu():
        state = f"off: no GPU is visible .* {built_for(options)}"
        run_demo(user, ROOT, False, state, CUDA_VISIBLE_DEVICES="")
        verdict += "; with the GPU hidden it ran on cpu"
    return f"{options.wheel.name} is {megabytes:.1f} MB and self-contained; {verdict}"


def check_types(user, options):
    install_wheel(user, options)
    user.install("--constraint", ROOT / "requirements/lint.txt", "mypy")
    shutil.copy(Path(__file__).with_name("typed_program.py"), user.home)
    user.run("python", "-m", "mypy", "--strict", "typed_program.py")
    # stubtest first checks the whole package, for which it needs to know what is optional.
    settings = (ROOT / "pyproject.toml").read_text()
    (user.home / "mypy.toml").write_text(
        "[tool.mypy]\n" + settings[settings.index("[[tool.mypy.overrides]]") :]
    )
    stubtest = ("mypy.stubtest", "--concise", "--mypy-config-file=mypy.toml", "warpfuse._native")
    remarks = user.run("python", "-m", *stubtest, statuses=(0, 1)).splitlines()
    faults = [remark for remark in remarks if not NANOBIND_REMARK.search(remark)]
    expect(not faults, "stubtest says:\n" + "\n".join(faults))
    return "mypy --strict sees the signatures and flags wrong calls; stubtest finds the same names"


def check_sdist(user, options):
    sdist = make(user, options, "sdist", "*.tar.gz")
    with tarfile.open(sdist) as archive:
        needless = [n for n in archive.getnames() if re.search(r"/benchmarks/|\.(png|so|whl)$", n)]
    expect(not needless, f"it holds {', '.join(needless)}")
    install_from_source(user, options, sdist)
    user.run("tar", "--extract", "--file", sdist)
    verdict = run_demo_of_cuda_build(user, options, user.home / sdist.name.removesuffix(".tar.gz"))
    return f"{sdist.name} is {sdist.stat().st_size / 1e6:.1f} MB; {verdict}"


def check_git(user, options):
    commit = user.run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    install_from_source(user, options, f"git+{ROOT.as_uri()}@{commit}")
    return f"pip installed {commit[:7]}; {run_demo_of_cuda_build(user, options, clone(user))}"


def check_no_nvcc(user, options):
    source = clone(user)
    ignored = ";".join(user.hide_nvcc())
    output = install_from_source(user, options, source, f"CMAKE_IGNORE_PATH={ignored}")
    expect("Building the CPU back end alone" in output, "the build did not say that it lacks CUDA")
    return run_demo(user, source, False, r"off: .*no CUDA back end \(nvcc was not found\).*")


def check_cpp(user, options):
    source = clone(user)
    user.install("cmake", "ninja")
    defines = [f"-D{setting}" for setting in cmake_settings(options)]
    user.run("cmake", "-S", source, "-B", source / "build/cpp", "-G", "Ninja", *defines)
    user.run("cmake", "--build", source / "build/cpp")
    user.run("cmake", "--install", source / "build/cpp", "--prefix", "installed")

    # The package must need neither its sources nor the place where it was installed.
    shutil.copytree(source / "examples/train_network", user.home / "project")
    shutil.rmtree(source)
    prefix = (user.home / "installed").rename(user.home / "moved")
    user.run("cmake", "-S", "project", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    user.run("cmake", "--build", "build")
    devices = ["cpu", "cuda"] if has_gpu() else ["cpu"]
    for device in devices:
        user.run(
            *("cmake", "-Dprogram=build/train_network", f"-Ddevice={device}"),
            *("-P", Path(__file__).resolve().with_name("ExpectLearning.cmake")),
            WARPFUSE_REQUIRE_GPU="1",
        )
    return f"find_package(warpfuse) built the example, and it learned on {' and '.join(devices)}"


STEPS = {
    "wheel": check_wheel,
    "types": check_types,
    "sdist": check_sdist,
    "git": check_git,
    "no-nvcc": check_no_nvcc,
    "cpp": check_cpp,
}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("steps", nargs="*", metavar="STEP", help=f"{', '.join(STEPS)} (default: all)")
    add("--wheel", type=lambda path: Path(path).resolve(), help="check it instead of a new one")
    add("--offline", action="store_true", help="take --wheel's dependencies from this interpreter")
    add("--architectures", default="80,90a", help="to build for, or that --wheel was built for")
    add("--werror", default="OFF", help="ON makes compiler warnings errors")
    options = parser.parse_intermixed_args()
    options.steps = options.steps or list(STEPS)
    if unknown := [step for step in options.steps if step not in STEPS]:
        parser.error(f"there is no step '{unknown[0]}'; the steps are {', '.join(STEPS)}")
    if options.wheel and not options.wheel.is_file():
        parser.error(f"--wheel {options.wheel} is not a file")
    if options.offline and not (options.wheel and {*options.steps} <= {"wheel", "types"}):
        parser.error("--offline cannot build: name the step wheel or types, and give --wheel")
    return options


def main():
    options = parse_arguments()
    failed = False
    for step in options.steps:
        home = Path(tempfile.mkdtemp(prefix=f"warpfuse-{step}-")).resolve()
        print(f"{step:<8} ", end="", flush=True)
        try:
            print("ok:", STEPS[step](Newcomer(home, options.offline), options))
            shutil.rmtree(home)
        except (CheckError, OSError) as error:
            print(f"FAILED: {error}\nIts files and log.txt are in {home}.")
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
