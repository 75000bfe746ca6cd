"""A run's JSON form, and the writing of files.

A field is only ever added, and with a default, so that every saved run of this version still opens.
"""

import dataclasses
import json
import math
import typing
from pathlib import Path
from typing import Any

from warpfuse.bench.case import BenchError
from warpfuse.bench.results import Run

FORMAT = "warpfuse-bench"
FORMAT_VERSION = 1


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BenchError(f"cannot make the folder {folder}: {error.strerror}") from error


def write_text(path: Path, text: str) -> None:
    """Replaces the file in one step, so that an interrupted run leaves a whole one."""
    unfinished = path.with_name(path.name + ".part")
    try:
        unfinished.write_text(text, encoding="utf-8")
        unfinished.replace(path)
    except OSError as error:
        raise BenchError(f"cannot write {path}: {error.strerror}") from error


def save(run: Run, path: Path) -> None:
    record = {"format": FORMAT, "format_version": FORMAT_VERSION, **dataclasses.asdict(run)}
    write_text(path, json.dumps(record, indent=1) + "\n")


def load(path: Path) -> Run:
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise BenchError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise BenchError(f"{path} is not JSON: {error}") from error
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise BenchError(f"{path} was not written by warpfuse bench")
    if (version := record.get("format_version")) != FORMAT_VERSION:
        raise BenchError(f"{path} has format version {version}; this reads {FORMAT_VERSION}")
    run: Run = _decode(Run, record, f"{path} is damaged: run")
    if not run.family.replace("-", "_").isidentifier():  # it names the files that a report writes
        raise BenchError(f"{path} is damaged: {run.family!r} is not a family's name")
    return run


def _decode(kind: Any, value: Any, where: str) -> Any:
    """Builds the annotated type `kind` from JSON, or says which entry does not fit."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if type(None) in arguments:
        return None if value is None else _decode(arguments[0], value, where)
    if origin is list and isinstance(value, list):
        return [_decode(arguments[0], item, f"{where}[{i}]") for i, item in enumerate(value)]
    if origin is dict and isinstance(value, dict):
        return {key: _decode(arguments[1], item, f"{where}.{key}") for key, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        hints = typing.get_type_hints(kind).items()
        entries = {key: getattr(kind, key, None) for key, _ in hints} | value  # over the defaults
        return kind(**{key: _decode(hint, entries[key], f"{where}.{key}") for key, hint in hints})
    if kind is float:  # every float is a duration
        if type(value) in (int, float) and 0 < value < math.inf:
            return float(value)
    elif type(value) is kind:
        return value
    raise BenchError(f"{where} is {'missing' if value is None else f'{value!r:.40}'}")
