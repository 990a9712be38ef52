"""What the package does to its process: forks, signals and limits. Each runs in a process of its own."""

import subprocess
import sys
import textwrap

import pytest
from test_package import DATA

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc, and forks")

PRELUDE = """
import os, sys, signal, threading, multiprocessing, resource
import heapwise as hw, numpy as np
name, data = sys.argv[1:]

def status(field):
    line = next(line for line in open("/proc/self/status") if line.startswith(field))
    return int(line.split()[1]) << 10
"""


def run(script, device="cpu"):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), device, str(DATA)]
    # The limit only turns a hang into a failure.
    ended = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert ended.returncode == 0, ended.stdout + ended.stderr


def test_a_forked_child_computes_on_the_cpu_while_the_parent_is_busy():
    run("""
        x, done = hw.ones((512, 512), device="cpu"), threading.Event()

        def work(tensor):
            return hw.sum(tensor @ x + hw.asarray(np.ones((4096, 512), np.float32), device="cpu")[0])

        def keep_busy():
            while not done.is_set():
                work(x)

        thread = threading.Thread(target=keep_busy)
        thread.start()
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            sums = pool.map(work, [x] * 6, chunksize=1)
        done.set()
        thread.join()
        assert [float(total) for total in sums] == [513 * 512 * 512] * 6
    """)


def test_a_forked_child_is_told_to_spawn_and_exits_cleanly(device):
    run(
        """
        double = hw.compile(lambda x: x * 2)
        x = hw.ones(4, device=name)
        assert [double(x).tolist() for _ in range(3)] == [[2] * 4] * 3
        for computes in (False, True):
            if (child := os.fork()) == 0:
                uses = [lambda: double(x).tolist(), lambda: (x + 1).tolist(), lambda: hw.Device(name)]
                for use in uses if computes else []:
                    try:
                        use()
                        assert name == "cpu:0"
                    except RuntimeError as error:
                        assert "spawn" in str(error) and name != "cpu:0", error
                assert not computes or float(hw.sum(hw.ones(1 << 20, device="cpu"))) == 1 << 20
                sys.exit(7)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        assert double(x + 1).tolist() == [4] * 4
        """,
        device.id,
    )


def test_ctrl_c_stops_a_long_product_and_the_device_goes_on(device):
    run(
        """
        own = hw.device(name)
        side = 1 << 15 if "NVIDIA" in repr(own) else 1 << 13
        x = hw.ones((side, side), device=own)
        pieces = []

        def stop(*_):
            pieces.append(own.counters()["kernels"])
            raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, stop)
        for product in (hw.matmul, hw.compile(hw.matmul)):
            finished = 0
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.3)
                while True:
                    product(x, x)
                    finished += 1
            except KeyboardInterrupt:
                pass
            # It stopped inside the first matmul, and queued no more of it.
            assert finished == 0 and own.counters()["kernels"] == pieces[-1]
            assert float(hw.sum(x[0] + 1)) == 2 * side
        """,
        device.id,
    )


def test_an_op_past_the_address_space_is_an_error_and_gives_its_memory_back():
    run("""
        x = hw.ones((1 << 25) + 1, device="cpu")
        assert float(hw.sum(x[:1 << 20])) == 1 << 20
        before, resident = status("VmSize"), status("RssAnon")
        for room in range(200, 700, 100):
            resource.setrlimit(resource.RLIMIT_AS, (before + (room << 20), -1))
            try:
                hw.sort(x)
                raise AssertionError("it fits")
            except MemoryError:
                assert status("RssAnon") - resident < 32 << 20
                assert x.device.memory()["device"]["cached"] == 0
        kept = []
        try:
            while True:
                kept.append(hw.ones(1 << 16, device="cpu"))
        except MemoryError:
            del kept
        assert hw.sort(x[:2]).tolist() == [1, 1]
    """)


def test_dropped_tensors_go_back_while_their_programs_live(device):
    run(
        """
        own, total = hw.Device(name, budget=32 << 20), hw.compile(hw.sum)

        def size_after(counts):
            for count in counts:
                for _ in range(2):
                    assert float(total(hw.ones(count, device=own))) == count
            own.trim()
            return status("RssAnon") + status("RssShmem")

        before = size_after([1 << 22])
        assert size_after(range(4 << 20, 7 << 20, 1 << 18)) - before < 32 << 20
        """,
        device.id,
    )


def test_the_kernels_of_dropped_programs_go_at_a_trim(device):
    run(
        """
        own = hw.device(name)
        x = hw.ones(64, device=own)

        def formula(x, number):
            for bit in range(8):
                x = hw.tanh(x) if number >> bit & 1 else x + 1
            return x

        def size_after(numbers):
            for number in numbers:
                hw.compile(formula)(x, number).tolist()
            own.trim()
            return status("RssAnon")

        before = size_after(range(8))
        assert size_after(range(8, 108)) - before < 16 << 20
        """,
        device.id,
    )


@pytest.mark.parametrize("model", ["tiny-bpe.gguf", "tiny-llama"])
def test_a_loaded_model_needs_its_files_no_more(model):
    run(f"""
        import pathlib, shutil, tempfile
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(data, folder, dirs_exist_ok=True)
            model = hw.Model(folder + "/{model}", device="cpu")
            for file in pathlib.Path(folder).rglob("*.*"):
                file.write_bytes(b"")
            models = [model, hw.Model(data + "/{model}", device="cpu")]
            first, second = [hw.generate(own, "Hello", max_tokens=4, seed=1) for own in models]
            assert first == second != ""
    """)
