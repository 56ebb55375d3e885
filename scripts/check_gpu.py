#!/usr/bin/env python3
"""Checks hotpin on this machine's real GPUs, in a cluster of its own: check_gpu.py [BINARY].

It needs only NVIDIA's driver, and a first device that nothing else is using. This file is also the functions that it
deploys, which call the driver directly.
"""

from __future__ import annotations

import ctypes
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from typing import Any, Callable

KERNELS = b""".version 6.0
.target sm_50
.address_size 64
.visible .entry stray() { .reg .u64 a; .reg .u32 v; mov.u64 a, 8; mov.u32 v, 1; st.global.u32 [a], v; ret; }
.visible .entry spin() {
    .reg .u64 now, stop; .reg .pred early;
    mov.u64 stop, %clock64; add.u64 stop, stop, 100000000;
again:
    mov.u64 now, %clock64; setp.lt.u64 early, now, stop; @early bra again;
    ret;
}
"""


def cuda(name: str, *args: object) -> None:
    driver = ctypes.CDLL("libcuda.so.1")
    if code := getattr(driver, name)(*args):
        text = ctypes.c_char_p()
        driver.cuGetErrorName(code, ctypes.byref(text))
        raise RuntimeError(f"{name}: {(text.value or b'unknown').decode()}")


def count_devices() -> int:
    count = ctypes.c_int()
    try:
        cuda("cuInit", 0)
    except RuntimeError as error:
        if "NO_DEVICE" in str(error):
            return 0
        raise
    cuda("cuDeviceGetCount", ctypes.byref(count))
    return count.value


class Model:
    """Fills a share of its device's memory."""

    def __init__(self, share: float) -> None:
        self.module, size, free = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
        cuda("cuCtxCreate_v2", ctypes.byref(ctypes.c_void_p()), 0, 0)
        cuda("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(size))
        cuda("cuMemAlloc_v2", ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(int(share * size.value)))
        cuda("cuModuleLoadData", ctypes.byref(self.module), KERNELS)

    def __call__(self, name: str, seconds: float = 0) -> int:
        if name == "crash":
            os._exit(1)
        kernel, end = ctypes.c_void_p(), time.monotonic() + seconds
        cuda("cuModuleGetFunction", ctypes.byref(kernel), self.module, name.encode())
        while True:
            cuda("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
            cuda("cuCtxSynchronize")
            if time.monotonic() >= end:
                return os.getpid()


class Checks:
    def __init__(self, binary: str, folder: str) -> None:
        self.binary, self.env = os.path.abspath(binary), {**os.environ, "HOTPIN_HOME": os.path.join(folder, ".home")}
        self.env.pop("HOTPIN_ADDRESS", None)
        self.file = shutil.copy(__file__, folder)

    def run(self, *args: str, fails: bool = False) -> str:
        done = subprocess.run([self.binary, *args], env=self.env, text=True, capture_output=True)
        require(fails == (done.returncode != 0), f"hotpin {' '.join(args)} gave {done.returncode}: {done.stderr}")
        return done.stderr if fails else done.stdout

    def deploy(self, name: str, symbol: str, *flags: str) -> None:
        self.run("deploy", f"{self.file}:{symbol}", f"--name={name}", "--retries=0", *flags)

    def gpus(self) -> list[dict[str, Any]]:
        members = json.loads(self.run("status", "--json"))["members"]
        return [gpu for member in members for gpu in member.get("resources", {}).get("gpus", ())]

    def first_gpu_shows(self, what: str, holds: Callable[[dict[str, Any]], Any]) -> None:
        end = time.monotonic() + 15
        while not self.gpus()[0]["mig"] and not holds(self.gpus()[0]):  # nvidia-smi does not measure a MIG device.
            require(time.monotonic() < end, f"the status never showed {what}: {self.gpus()[0]}")
            time.sleep(0.5)

    def a_replica_sees_only_what_it_asked_for(self, gpus: list[dict[str, Any]]) -> None:
        for count in sorted({0, 1, max(1, sum(not gpu["mig"] for gpu in gpus))}):
            self.deploy("count", "count_devices", f"--gpus={count}")
            require(int(self.run("call", "count")) == count, f"a replica with --gpus {count} saw another number")
        self.run("delete", "count")

    def a_device_is_handed_on_empty(self) -> None:
        for name in "a", "b":
            self.deploy(name, "Model", "--gpus=1", "--init=0.8")
        for name in "abab":
            self.run("call", name, "spin")
        self.first_gpu_shows("its memory", lambda gpu: gpu.get("memory_used_bytes", 0) > 0.75 * gpu["memory_bytes"])

    def utilization_reaches_the_status(self) -> None:
        with subprocess.Popen([self.binary, "call", "b", "spin", "8"], env=self.env, stdout=subprocess.DEVNULL):
            self.first_gpu_shows("it busy", lambda gpu: gpu.get("utilization", 0) > 0.5)

    def a_broken_replica_is_replaced(self) -> None:
        for fault, said in ("stray", "CUDA_ERROR_ILLEGAL_ADDRESS"), ("crash", "exited with code 1"):
            before = self.run("call", "b", "spin")
            require(said in self.run("call", "b", fault, fails=True), f"the error does not say {said}")
            require(self.run("call", "b", "spin") != before, f"it was not replaced after a {fault}")

    def replicas_share_a_device(self) -> None:
        quarter = int(self.gpus()[0]["memory_bytes"] / 4)
        self.deploy("half", "Model", "--gpus=0.5", "--init=0.3", "--min-replicas=1")
        self.deploy("quarter", "Model", f"--gpu-memory={quarter}", "--init=0.1", "--min-replicas=2")
        require(len({self.run("call", name, "spin") for name in ("half", "quarter")}) == 2, "they are one process")


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {otherwise}")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        checks = Checks(sys.argv[1] if len(sys.argv) > 1 else "hotpin", folder)
        try:
            checks.run("up", "-d", "--port=0")
            gpus = checks.gpus()
            require(bool(gpus) and all(gpu["model"] for gpu in gpus), "nvidia-smi lists no GPU here")
            print("ok: found", ", ".join(gpu["model"] for gpu in gpus))
            checks.a_replica_sees_only_what_it_asked_for(gpus)
            print("ok: a replica sees only what it asked for")
            checks.run("down")
            checks.run("up", "-d", "--port=0", f"--gpus={gpus[0]['id']}")
            for check in (
                checks.a_device_is_handed_on_empty,
                checks.utilization_reaches_the_status,
                checks.a_broken_replica_is_replaced,
                checks.replicas_share_a_device,
            ):
                check()
                print("ok:", check.__name__.replace("_", " "))
        finally:
            checks.run("down", "--timeout=0s")


if __name__ == "__main__":
    main()
elif os.environ.get("CUDA_VISIBLE_DEVICES"):
    cuda("cuInit", 0)  # At import, which would break a replica that was forked afterwards.
