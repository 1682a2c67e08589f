"""Generates random faults from a seed, and checks the invariants after each."""

import logging
import random
import tempfile
from pathlib import Path

from infosys.config.settings import NodeLimits
from tests.simulation.grid import Grid, replace_io
from tests.simulation.invariants import DETECTION_SECONDS, InvariantChecker
from tests.support.files import write_file

STEP_COUNT = 14
STEP_SECONDS = (0, 0.003, 0.3, 2, 5, 12, 25, 60)
PROVIDER_FAULTS = ("exit status", "timeout", "truncated", "empty with stderr")
_MEMORY_DIRECTORY = "/dev/shm" if Path("/dev/shm").is_dir() else None


class ExceptionCollector(logging.Handler):
    """The node logs an unexpected exception and continues. In the simulation that is a finding."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.exceptions = []

    def emit(self, record):
        if record.exc_info:
            self.exceptions.append(record.exc_info[1])


class Scenario:
    def __init__(self, directory, seed):
        random.seed(seed)  # for the jitter in the nodes
        self.rng = random.Random(seed)
        self.grid = Grid(directory, self.rng)
        self.checker = InvariantChecker(self.grid)
        self.trace = []
        self._list_contents = {node: path.read_bytes() for node, path in self.grid.url_lists.items()}
        self._unfinished_writes = {}  # by path: the open file and the rest of its content

    def run(self):
        for node in self.grid.nodes:
            node.start()
        self.wait_for_convergence()
        weights = {
            self.stop_node: 4,
            self.start_node: 6,
            self.toggle_partition: 2,
            self.toggle_provider_fault: 3,
            self.change_queues: 2,
            self.toggle_file_write: 2,
            self.toggle_listing: 1,
            self.reload_node: 1,
            self.step_clock: 1,
        }
        for action in self.rng.choices(list(weights), list(weights.values()), k=STEP_COUNT):
            action()
            self.advance_time(self.rng.choice(STEP_SECONDS))
        self.repair_all_faults()
        self.wait_for_convergence()

    def close(self):
        for file, _ in self._unfinished_writes.values():
            file.close()
        for node in self.grid.nodes:
            if node.node:
                node.stop(is_crash=True)

    def log_action(self, description):
        self.trace.append(f"{self.grid.loop.now:8.3f} {description}")

    def advance_time(self, seconds):
        self.checker.check_changed_nodes(force=True)
        self.grid.loop.advance_time(seconds, self.checker.check_changed_nodes)
        self.checker.check_health()

    def wait_for_convergence(self):
        deadline = self.grid.loop.now + len(self.grid.nodes) * 2 * DETECTION_SECONDS
        while not self.checker.has_converged():
            assert self.grid.loop.now < deadline, "the nodes do not converge"
            self.advance_time(4)

    def choose_node(self, *, is_running):
        nodes = [node for node in self.grid.nodes if bool(node.node) == is_running]
        return self.rng.choice(nodes) if nodes else None

    def update_outage(self, subject, is_in_outage):
        if is_in_outage:
            self.checker.outage_start_times.setdefault(subject, self.grid.loop.now)
        else:
            self.checker.outage_start_times.pop(subject, None)

    # Faults

    def stop_node(self):
        node = self.choose_node(is_running=True)
        if not node:
            return
        is_crash = self.rng.random() < 0.5
        keeps_state = node.state_directory is not None and self.rng.random() < 0.7
        self.log_action(f"stop {node.name}: {is_crash=}, {keeps_state=}")
        self.checker.record_stop(node, keeps_state=keeps_state, is_crash=is_crash)
        node.stop(is_crash=is_crash)
        if not keeps_state:
            node.lose_state()
        self.update_outage(node, True)

    def start_node(self, node=None):
        node = node or self.choose_node(is_running=False)
        if node:
            self.log_action(f"start {node.name}")
            node.start()
            self.update_outage(node, node.is_partitioned)

    def toggle_partition(self, node=None):
        node = node or self.rng.choice(self.grid.nodes[:-1])
        node.set_partitioned(not node.is_partitioned)
        self.log_action(f"{node.name}: {node.is_partitioned=}")
        self.update_outage(node, node.is_partitioned or not node.node)

    def toggle_provider_fault(self):
        provider = self.grid.provider
        provider.fault = None if provider.fault else self.rng.choice(PROVIDER_FAULTS)
        self.log_action(f"provider fault: {provider.fault}")
        # The complete records of a truncated run are current.
        self.update_outage(provider, provider.fault not in (None, "truncated"))

    def change_queues(self):
        self.grid.provider.change_queues()
        if self.grid.ldif_file not in self._unfinished_writes:
            self.grid.static.change_queues()
            write_file(self.grid.ldif_file, self.grid.static.format_ldif())
        self.log_action(f"queues: {self.grid.provider.slots_by_queue | self.grid.static.slots_by_queue}")

    def toggle_file_write(self, path=None):
        """Truncate a file and write a part of its content, or finish such a write."""
        path = path or self.rng.choice([self.grid.ldif_file, *self.grid.url_lists.values()])
        if path in self._unfinished_writes:
            self.log_action(f"finish writing {path.name}")
            file, remaining_content = self._unfinished_writes.pop(path)
            with file:
                file.write(remaining_content)
        else:
            self.log_action(f"start writing {path.name}")
            content = path.read_bytes()
            offset = self.rng.choice([0, self.rng.randint(0, len(content))])
            file = path.open("wb", buffering=0)
            file.write(content[:offset])
            self._unfinished_writes[path] = file, content[offset:]

    def toggle_listing(self, node=None):
        node = node or self.rng.choice(list(self.grid.url_lists))
        path = self.grid.url_lists[node]
        if path not in self._unfinished_writes:
            self.checker.empty_lists ^= {node}
            self.checker.histories[node].unlisted_time = self.grid.loop.now  # also if it is not ready yet
            is_listed = node not in self.checker.empty_lists
            self.log_action(f"{path.name}: {is_listed=}")
            write_file(path, self._list_contents[node] if is_listed else "")

    def reload_node(self):
        node = self.choose_node(is_running=True)
        if node:
            self.log_action(f"reload {node.name}")
            node.reload(limits=NodeLimits(source_bytes=self.rng.choice([10**8, 10**9]), pull_bytes=10**7))

    def step_clock(self):
        node = self.rng.choice(self.grid.nodes)
        seconds = self.rng.choice([-3600, -30, 30, 3600])
        self.log_action(f"step the clock of {node.name} by {seconds} s")
        node.clock_offset += seconds
        if seconds > 0:
            self.checker.histories[node].forward_steps.append((self.grid.loop.now, seconds))

    def repair_all_faults(self):
        self.log_action("repair all faults")
        if self.grid.provider.fault:
            self.toggle_provider_fault()
        for path in list(self._unfinished_writes):
            self.toggle_file_write(path)
        for node in self.rng.sample(self.grid.nodes, len(self.grid.nodes)):
            if node in self.checker.empty_lists:
                self.toggle_listing(node)
            if node.is_partitioned:
                self.toggle_partition(node)
            if not node.node:
                self.start_node(node)


def run_seed(seed):
    """Simulate `seed`. An AssertionError has the sequence of faults as its note."""
    collector = ExceptionCollector()
    logger = logging.getLogger("infosys")
    logger.addHandler(collector)
    with tempfile.TemporaryDirectory(dir=_MEMORY_DIRECTORY) as directory, replace_io():
        scenario = Scenario(Path(directory), seed)
        try:
            scenario.run()
            if collector.exceptions:
                raise collector.exceptions[0]
        except Exception as error:
            scenario.log_action("failure")
            error.add_note("\n".join([f"seed {seed}:", *scenario.trace]))
            raise
        finally:
            scenario.close()
            logger.removeHandler(collector)
