"""Profile jobs on a real GPU, and compare gpuprof's figures with those of PyTorch and of NVML.

It needs root, the gpuprof binary and the three files beside it. A case that fails does not stop the others.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import functools
import gzip
import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple

import gpu_jobs
import gpu_training
import nccl_check
from gpu_jobs import COPIED, STEPS

# In seconds.
WHOLE_LIMIT = 540
CASE_LIMIT = 150


class Result(NamedTuple):
    subject: str
    measured: Any
    # None for a figure that is only reported.
    expected: Any = None


class Skipped(Exception):
    pass


class Job:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process

    def read(self) -> Any:
        """Return the next facts that it says."""
        for line in self.process.stdout or []:
            if line.startswith("{"):
                return json.loads(line)
        raise RuntimeError(f"the job ended with status {self.process.wait()}")

    def resume(self) -> Any:
        print(file=self.process.stdin, flush=True)
        return self.read()


class Case:
    """The processes and the files of one case."""

    def __init__(self, name: str, options: argparse.Namespace, stack: contextlib.ExitStack) -> None:
        self.gpuprof: str = options.gpuprof
        self.has_gpu = not options.cpu
        self.device = "cuda" if self.has_gpu else "cpu"
        self.stem = f"{options.out}/{name}"
        self.recording, self.stack = f"{self.stem}.gpuprof", stack
        self.log = stack.enter_context(open(f"{self.stem}.log", "w"))
        self.variables = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

    def needs_gpu(self) -> None:
        if not self.has_gpu:
            raise Skipped("the rest needs a GPU")

    def spawn(self, command: list[str], **streams: Any) -> subprocess.Popen[str]:
        process = subprocess.Popen(
            command, env=self.variables, text=True, errors="replace", start_new_session=True, **streams
        )

        def end() -> None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

        self.stack.callback(end)
        return process

    def start(self, *job: str, under: tuple[str, ...] = ()) -> Job:
        return self.start_command([*under, sys.executable, gpu_jobs.__file__, self.device, *job])

    def start_command(self, command: list[str]) -> Job:
        return Job(self.spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.log))

    def capture(self, command: str, saves_events: bool = True) -> tuple[str, ...]:
        saving = ["env", f"GPUPROF_SAVE_EVENTS={self.stem}.events"] if saves_events else []
        return (*saving, self.gpuprof, command, "-o", self.recording)

    def run(self, *job: str) -> Any:
        """Profile the whole of a job, and return the last that it said."""
        under = (*self.capture("run"), "--lenses", "-heap", "--max-overhead", "off", "--")
        output, _ = self.start(*job, under=under).process.communicate()
        return json.loads([line for line in output.splitlines() if line.startswith("{")][-1])

    def attach(self, job: Job, *flags: str, saves_events: bool = True) -> Any:
        """Profile a job from one pause to the next, and return what it said there."""
        command = [*self.capture("attach", saves_events), "--pid", str(job.process.pid), *flags]
        gpuprof = self.spawn(command, stdout=self.log, stderr=subprocess.PIPE)
        for line in gpuprof.stderr or []:
            print(line, end="", file=self.log, flush=True)
            if "profiling" in line:
                break
        facts = job.resume()
        gpuprof.send_signal(signal.SIGINT)
        self.log.write(gpuprof.communicate()[1])
        if gpuprof.returncode:
            raise RuntimeError(f"gpuprof ended with status {gpuprof.returncode}")
        return facts

    def json(self, *words: str) -> Any:
        command = [self.gpuprof, *words, "--json", "--top", "1000"]
        return json.loads(subprocess.check_output(command, stderr=self.log))


def short_names(kernels: dict[str, int]) -> dict[str, int]:
    """Leave out types, namespaces and parameters, which each demangler spells in its own way."""
    counts: dict[str, int] = collections.Counter()
    for name, count in kernels.items():
        bare = name.replace("(anonymous namespace)", "")
        while re.search("<[^<>]*>", bare):
            bare = re.sub("<[^<>]*>", "", bare)
        counts[re.split("[ :]", re.split("[<(]", bare)[0].strip())[-1]] += count
    return dict(sorted(counts.items()))


def kernels(found: Any) -> dict[str, int]:
    return {kernel["name"]: kernel["launches"] for kernel in found["kernels"]}


def on_line(rows: list[Any], mark: str, file: str = gpu_jobs.__file__) -> list[Any]:
    return [row for row in rows if row.get("line") == nccl_check.line_of(mark, file)]


def against_profiler(case: Case, mode: str, part: str) -> Iterator[Result]:
    truth, found = case.start("profiled", mode, part).read(), case.json("cuda", case.recording)
    yield Result("kernels and their launches", short_names(kernels(found)), short_names(truth["kernels"]))
    if mode == "eager" and part == "whole":
        rows = case.json("summary", case.recording, "--by", "operator")["rows"]
        top = next(row["name"] for row in rows if not row["name"].startswith("["))
        yield Result(f"torch.profiler has the top operator, {top}", top in truth["operators"], True)
    yield Result("warnings", found["warnings"], [])


def whole_run(case: Case) -> Iterator[Result]:
    stats = case.run("train", "eager")["stats"]
    yield from against_profiler(case, "eager", "whole")
    case.needs_gpu()
    memory = case.json("cuda", case.recording)["memory"]
    tensors = sum(it["peak"] for it in memory["tensor"]["places"] if it["on_device"])
    yield Result("the tensors' peak", tensors, stats["allocated_bytes.all.peak"])
    # The rest is what cuBLAS and cuDNN allocate for themselves.
    own = case.json(
        "summary", case.recording, "--metric", "gpu-peak", "--ignore", "libcublas|libcudnn|HostAlloc"
    )
    yield Result("the peak of PyTorch's device memory", own["total"], stats["reserved_bytes.all.peak"])


def late_attach(mode: str, case: Case) -> Iterator[Result]:
    if mode in ("graphs", "expandable"):
        case.needs_gpu()
    if mode == "expandable":
        case.variables["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    job = case.start("train", mode)
    truth, snapshot = job.read(), case.json("snapshot", "--pid", str(job.process.pid))
    devices = snapshot["processes"][0]["tensors"]
    tensors = next(it for it in devices if it["device"].startswith(case.device))
    roles = {role["name"]: role["bytes"] for role in tensors["roles"]}
    yield Result(
        "parameters and gradients",
        [roles.get("parameters"), roles.get("gradients")],
        [truth["parameters"]] * 2,
    )
    if case.has_gpu:
        names = {"allocated": "allocated", "reserved": "reserved", "fragmented": "inactive_split"}
        cache = {name: tensors["cache"][name] or 0 for name in names}
        yield Result(
            "the cache",
            cache,
            {ours: truth["stats"][f"{its}_bytes.all.current"] for ours, its in names.items()},
        )
    case.attach(job, "--lenses", "-heap", "--max-overhead", "off")
    yield from against_profiler(case, mode, "steps")
    if mode != "graphs":
        steps = case.json("steps", case.recording)
        yield Result("whole steps", steps["steps"], STEPS - 1)
        case.needs_gpu()
        yield Result("what limits most steps", steps["gpu"]["usual"])


def out_of_memory(case: Case) -> Iterator[Result]:
    job = case.start("out_of_memory")
    job.read()
    stats = case.attach(job, saves_events=False)["stats"]
    shortage = case.json("cuda", case.recording)["out_of_memory"][0]
    yield Result(
        "the request", [row["bytes"] for row in on_line([shortage["request"]], "too large")], [1 << 50]
    )
    case.needs_gpu()
    yield Result("allocated then", shortage["allocated"], stats["allocated_bytes.all.current"])
    yield Result("the largest holder", shortage["snapshot"]["holders"][0]["device_bytes"], 64 << 20)


def copies_and_assert(case: Case) -> Iterator[Result]:
    used, found = case.run("copies_and_assert")["used"], case.json("cuda", case.recording)
    # An assert raises an Xid.
    yield Result("warnings", [text for text in found["warnings"] if "Xid" not in text], [])
    case.needs_gpu()
    yield Result("Xids", [xid["xid"] for device in found["devices"] for xid in device["xids"]])
    for mark in "pageable", "pinned":
        copies = [
            (it["direction"], it["pinned"], it["bytes"]) for it in on_line(found["copying_lines"], mark)
        ]
        yield Result(f"{mark} copies", copies, [("host-to-device", mark == "pinned", STEPS * COPIED)])
    yield Result(
        "launches of a line", sum(it["own"] for it in on_line(found["launching_lines"], "launch")), STEPS
    )
    waits = sum(row["calls"] for row in on_line(found["waiting_lines"], "wait"))
    yield Result("every .item() waits", waits >= STEPS, True)
    error = (found["errors"] or [{}])[0]
    yield Result("the error", error.get("name"), "cudaErrorAssert")
    yield Result(
        "its culprit is ranked first", bool(on_line(error.get("candidates", [])[:1], "culprit")), True
    )
    ratios = [
        it["most_memory"] / 2**20 / float(used[it["uuid"]])
        for it in found["devices"]
        if (it["most_memory"] or 0) > 100 << 20
    ]
    yield Result("NVML is within 10% of nvidia-smi", {abs(ratio - 1) < 0.1 for ratio in ratios}, {True})


def other_library(name: str, case: Case) -> Iterator[Result]:
    if not importlib.util.find_spec(name):
        raise Skipped("it is not installed")
    job = case.start("other_library", name)
    job.read()
    case.attach(job, "--lenses", "gpu")
    found = case.json("cuda", case.recording)
    yield Result("launches", found["launches"], STEPS if case.has_gpu else 0)
    case.needs_gpu()
    yield Result("unnamed kernels", kernels(found).get("[unnamed kernel]", 0), 0)


def stuck_collective(case: Case) -> Iterator[Result]:
    for subject, figures in nccl_check.compare(case.gpuprof, "nccl" if case.has_gpu else "gloo").items():
        yield Result(subject, [figures[0]], [figures[1]])


def overhead(case: Case) -> Iterator[Result]:
    job = case.start("timed")
    job.read()
    before, during, after = (
        it["seconds"] for it in (job.resume(), case.attach(job, saves_events=False), job.resume())
    )
    yield Result("a tiny model's step under a default attach", f"{2 * during / (before + after):.2f}x")
    yield Result("lost events", sum(case.json("report", case.recording)["losses"].values()))


def answer(fault: str, case: Case) -> Iterator[Result]:
    """What a late attach with no flags says of training. A fault has the name of its finding."""
    case.needs_gpu()
    file = gpu_training.__file__
    job = case.start_command([sys.executable, file, fault])
    job.read()
    seconds = case.attach(job, saves_events=False)["seconds"]
    report = case.json("report", case.recording)
    findings = report["findings"][:1]
    yield Result("the first finding", [it["kind"] for it in findings], [] if fault == "healthy" else [fault])
    libraries = {row["library"] for row in report["cpu"]["own_lines"] if row.get("library")}
    yield Result("libraries that count as own code", sorted(libraries), [])
    if fault == "healthy":
        launching = case.json("cuda", case.recording)["launching_lines"]
        yield Result("the forward's line launches most", bool(on_line(launching[:1], "forward", file)), True)
        yield Result("what limits most steps", case.json("steps", case.recording)["gpu"]["usual"], "device")
        yield Result("a step under the attach", f"{seconds / job.resume()['seconds']:.3f}x")
        return
    yield Result(
        "it has the line", bool(on_line([it["own_line"] or {} for it in findings], fault, file)), True
    )
    if fault == "growth":
        rate = 2 * gpu_training.KEPT_WORDS * gpu_training.WORDS / seconds
        yield Result("its holder", findings[0]["holder"], "__main__.main().history")
        yield Result("its rate is within 20%", abs(findings[0]["bytes_per_second"] / rate - 1) < 0.2, True)


# The slowest and those of other libraries come last, in case the time runs out.
CASES: dict[str, Callable[[Case], Iterator[Result]]] = {
    "run": whole_run,
    "eager": functools.partial(late_attach, "eager"),
    "assert": copies_and_assert,
    "out-of-memory": out_of_memory,
    "graphs": functools.partial(late_attach, "graphs"),
    "expandable": functools.partial(late_attach, "expandable"),
    "overhead": overhead,
    "collective": stuck_collective,
    **{
        fault: functools.partial(answer, fault)
        for fault in ("healthy", "growth", "starved-loop", "cache-thrash", "pageable-copies")
    },
    "compile": functools.partial(late_attach, "compile"),
    "jax": functools.partial(other_library, "jax"),
    "cupy": functools.partial(other_library, "cupy"),
}


def time_out(*_: object) -> None:
    raise TimeoutError("its time ran out")


def check(name: str, options: argparse.Namespace, seconds: float) -> int:
    """Print a line for each result, and return how many are failures."""
    failures = 0
    try:
        with contextlib.ExitStack() as stack:
            if seconds < 1:
                time_out()
            signal.alarm(int(seconds))
            for subject, measured, expected in CASES[name](Case(name, options, stack)):
                is_wrong = expected is not None and measured != expected
                word = "FAIL" if is_wrong else "note" if expected is None else "ok"
                print(
                    f"{word:5} {name}: {subject}: {measured}{f', not {expected}' if is_wrong else ''}",
                    flush=True,
                )
                failures += is_wrong
    except Skipped as reason:
        print(f"skip  {name}: {reason}", flush=True)
    except Exception as error:
        print(f"FAIL  {name}: {error!r}; see {options.out}/{name}.log", flush=True)
        failures += 1
    signal.alarm(0)
    for events in options.out.glob("*.events"):
        with open(events, "rb") as plain, gzip.open(f"{events}.gz", "wb", compresslevel=1) as packed:
            shutil.copyfileobj(plain, packed)
        events.unlink()
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpuprof", type=os.path.abspath, help="the binary")
    parser.add_argument(
        "--out",
        type=Path,
        default=os.environ.get("OUT"),
        help="a folder for recordings, events and logs; $OUT or a new one by default",
    )
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES, help="the cases to run")
    parser.add_argument("--cpu", action="store_true", help="try this script itself, with its jobs on the CPU")
    options = parser.parse_args()
    options.out = (options.out or Path(tempfile.mkdtemp(prefix="gpu-check-"))).resolve()
    options.out.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGALRM, time_out)
    end = time.monotonic() + WHOLE_LIMIT
    failures = sum(check(name, options, min(CASE_LIMIT, end - time.monotonic())) for name in options.only)
    print(f"{failures} failed; the recordings, their events and the logs are in {options.out}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
