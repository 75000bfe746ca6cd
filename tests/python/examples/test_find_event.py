"""examples/find_event.py, run through its command line."""

import re
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import find_event
import numpy as np
import pytest
from event_search import simulation

import warpfuse as wf

# Detector, peak SNR, index and GPS time of GW150914 in GWOSC's 32 s files.
GW150914 = [
    ("H1", 18.561372, 67336, "1126259462.439453"),
    ("L1", 13.208409, 67307, "1126259462.432373"),
]
RATE = simulation.RATE
MERGER = simulation.INJECTIONS[0].merger
(SIM1, SIM2), TEMPLATE = simulation.simulate(seed=0)
ROWS = np.stack([TEMPLATE.samples.real, TEMPLATE.samples.imag])


def parse(output):
    """The rows of the table of peaks, and those of the table of triggers."""
    row = re.compile(r"^(\S+) +(\d+\.\d{6}) +(\d+) +(\d+\.\d{6})$", re.MULTILINE)
    return [
        [(name, float(snr), int(index), time) for name, snr, index, time in row.findall(table)]
        for table in output.split("Triggers")
    ]


def within_1e4(rows):
    return [(name, pytest.approx(snr, abs=1e-4), index, time) for name, snr, index, time in rows]


@pytest.fixture
def run(capsys):
    def run(*arguments):
        assert find_event.main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    return run


@pytest.fixture
def main():
    return find_event.main


@pytest.fixture(params=["complex128", "complex64"])
def precision(request):
    return request.param


@pytest.fixture(params=["native", "torch"])
def framework(request, device):
    if request.param == "native":
        return {"cpu": "numpy", "cuda": "cupy"}[device]
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    return "torch"


@pytest.fixture
def write(tmp_path):
    """Writers of files in GWOSC's layout. An attribute given as None is left out."""
    h5py = pytest.importorskip("h5py")

    def save(name, dataset, values, node, attributes):
        path = tmp_path / f"{name}.hdf5"
        with h5py.File(path, "w") as file:
            file[dataset] = values
            file.require_group("meta")
            file[node].attrs.update({k: v for k, v in attributes.items() if v is not None})
        return path

    def strain(samples=SIM1.samples, name="Sim1", dataset="strain/Strain", **attributes):
        attributes = {"Xstart": SIM1.start, "Xspacing": 1 / RATE} | attributes
        return save(name, dataset, samples, dataset, attributes)

    def template(values=ROWS, name="template", fs=RATE):
        return save(name, "template", values, "meta", {"fs": fs})

    return SimpleNamespace(strain=strain, template=template)


def test_finds_gw150914(run, test_data, framework, device, precision):
    pytest.importorskip("h5py")
    files = [test_data / f"gw/{site}-{site}1_LOSC_4_V2-1126259446-32.hdf5" for site in "HL"]
    files.append(test_data / "gw/GW150914_4_template.hdf5")
    output = run(*files, "--framework", framework, "--device", device, "--precision", precision)
    assert f"Ran on {device} with {framework}, in {precision}." in output
    assert parse(output) == [within_1e4(GW150914)] * 2


def test_finds_the_simulated_chirp(run, framework, device, precision):
    output = run("--framework", framework, "--device", device, "--precision", precision)
    peaks, triggers = parse(output)
    assert triggers == peaks
    for (_, snr, index, _), injection in zip(peaks, simulation.INJECTIONS, strict=True):
        assert snr == pytest.approx(injection.snr, abs=3)  # Noise moves an SNR by about 1.
        assert abs(index - injection.merger) <= 2
        assert f"injected at index {injection.merger} and found at index {index}." in output


def test_the_script_runs_with_numpy_alone():
    program = f"""
import os, runpy, sys
sys.modules.update(dict.fromkeys(["cupy", "h5py", "jax", "scipy", "torch"]))
sys.path.insert(0, os.path.dirname({find_event.__file__!r}))
runpy.run_path({find_event.__file__!r}, run_name="__main__")
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "Ran on cpu with numpy, in complex128.\nNot on the GPU: " in output
    assert len(parse(output)[0]) == 2


def test_the_default_is_the_best_device(run, device):
    if device == "cpu" and wf.cuda_available():
        pytest.skip("a GPU is present")
    assert f"Ran on {device} " in run()


def test_the_threshold_selects_triggers(run):
    peaks, triggers = parse(run("--threshold", 17))
    assert triggers == peaks[:1]


def test_batches_by_length_and_keeps_the_order(run, write, monkeypatch):
    shorter = write.strain(SIM1.samples[100_000:200_001], "Short")
    files = [write.strain(), shorter, write.strain(SIM2.samples, "Sim2")]
    template = write.template()
    alone = [parse(run(file, template))[0][0] for file in files]
    assert abs(alone[1][2] - (MERGER - 100_000)) <= 2

    monkeypatch.setattr(wf, "correlate", mock.Mock(wraps=wf.correlate))
    assert parse(run(template, *files))[0] == within_1e4(alone)
    shapes = [call.args[1].shape for call in wf.correlate.call_args_list]
    assert shapes == [(2, simulation.LENGTH), (1, 100_001)]


SAME_MEANING = {
    "template first": lambda w: [w.template(), w.strain()],
    "template in columns": lambda w: [w.strain(), w.template(ROWS.T)],
    "complex template": lambda w: [w.strain(), w.template(TEMPLATE.samples)],
    "template without a rate": lambda w: [w.strain(), w.template(fs=None)],
    "shorter template": lambda w: [w.strain(), w.template(ROWS[:, 100_000:-99_999])],
    "longer template": lambda w: [w.strain(), w.template(np.pad(ROWS, [(0, 0), (50, 51)]))],
    "other units": lambda w: [w.strain(SIM1.samples * 1e30), w.template(ROWS * 1e21)],
    "big-endian column": lambda w: [w.strain(SIM1.samples[:, None].astype(">f8")), w.template()],
    "attributes as text": lambda w: [w.strain(Xstart="1000000000"), w.template(fs=b"4096")],
}


@pytest.mark.parametrize("files", SAME_MEANING.values(), ids=SAME_MEANING)
def test_other_forms_give_the_same_peak(run, write, files):
    expected = parse(run())[0][:1]
    assert parse(run(*files(write), "--precision", "complex64"))[0] == within_1e4(expected)


def with_gap(samples):
    samples = samples.copy()
    samples[..., 4096:4196] = np.nan
    return samples


def rewritten(path, change):
    path.write_bytes(change(path.read_bytes()))
    return path


# What the message must say, and the bad file, which is given beside a good one of the other kind.
BAD_STRAIN = {
    "absent.hdf5: cannot be read: No such file": lambda w: w.strain().with_stem("absent"),
    "Is a directory": lambda w: w.strain().parent,
    "Sim1.hdf5: not an HDF5 file": lambda w: rewritten(w.strain(), lambda _: b"0.1\n0.2\n"),
    "truncated file": lambda w: rewritten(w.strain(), lambda data: data[:100_000]),
    "has no dataset 'strain/Strain' or 'template'": lambda w: w.strain(dataset="data"),
    "has no attribute 'Xstart'": lambda w: w.strain(Xstart=None),
    "has no attribute 'Xspacing'": lambda w: w.strain(Xspacing=None),
    "'Xstart' of '/strain/Strain' is not one finite number": lambda w: w.strain(Xstart="noon"),
    "'Xspacing' must be the seconds a sample, got 4096": lambda w: w.strain(Xspacing=4096),
    "must be one real series": lambda w: w.strain(ROWS),
    "100 samples are NaN or infinite, the first at GPS 1000000001.000": lambda w: w.strain(
        with_gap(SIM1.samples)
    ),
    "too short: 2 s": lambda w: w.strain(SIM1.samples[:8192]),
    "the strain is constant": lambda w: w.strain(np.zeros_like(SIM1.samples)),
    "no strain file": lambda w: w.template(name="second"),
}
BAD_TEMPLATE = {
    "sample rate is 16384 Hz but Sim1's is 4096 Hz": lambda w: w.template(fs=16384),
    "states no sample rate": lambda w: w.template(ROWS[:, 10:-10], fs=None),
    "would lose its peak": lambda w: w.template(np.pad(ROWS, [(0, 0), (400_000, 0)])),
    "must be two real rows": lambda w: w.template(ROWS[0]),
    "the template holds NaN": lambda w: w.template(with_gap(ROWS)),
    "all zeros": lambda w: w.template(0 * ROWS),
    "no template file": lambda w: w.strain(name="second"),
}


@pytest.mark.parametrize("cause", BAD_STRAIN)
def test_a_bad_strain_file_is_named(refusal, write, cause):
    assert cause in refusal(BAD_STRAIN[cause](write), write.template())


@pytest.mark.parametrize("cause", BAD_TEMPLATE)
def test_a_bad_template_file_is_named(refusal, write, cause):
    assert cause in refusal(write.strain(), BAD_TEMPLATE[cause](write))


def test_two_templates_are_refused(refusal, write):
    assert "2 template files" in refusal(write.strain(), write.template(), write.template())


def test_what_is_missing_is_named_and_not_replaced(refusal, monkeypatch):
    assert "numpy does not run on device cuda" in refusal("--framework=numpy", "--device=cuda")

    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert "torch cannot be imported" in refusal("--framework=torch")
    assert "needs h5py" in refusal("strain.hdf5", "template.hdf5")

    monkeypatch.setattr(wf, "cuda_available", lambda: False)
    monkeypatch.setattr(wf, "info", lambda: SimpleNamespace(cuda_off_reason="no driver"))
    assert "CUDA is off: no driver" in refusal("--device=cuda")
    assert "CUDA is off: no driver" in refusal("--framework=cupy")
