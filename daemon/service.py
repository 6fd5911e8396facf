"""The daemon: for each source, driver → router → queue → stages → dispatcher."""

import gc
import logging
import math
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from threading import Event, Thread
from typing import Any, Protocol

from prismd.daemon import instance, systemd
from prismd.daemon.arming import Arming
from prismd.daemon.config import Rig
from prismd.daemon.control import recordings, status
from prismd.daemon.control.controls import Controls
from prismd.daemon.control.server import ControlServer
from prismd.daemon.hosting.supervisor import Supervisor
from prismd.daemon.recording.recorder import Recorder, refuse_to_overwrite
from prismd.daemon.stream.detection_log import DetectionLog
from prismd.daemon.stream.dispatcher import OutputDispatcher, Sink
from prismd.daemon.stream.publisher import Publisher
from prismd.daemon.stream.router import InputRouter
from prismd.daemon.stream.source_pipeline import STALL_S, SourcePipeline
from prismd.errors import InputError
from prismd.formats.recording import Role
from prismd.messages import Gap, State
from prismd.pipeline.compute.workers import single_threaded_blas

log = logging.getLogger(__name__)

TICK_S = 0.25


class Feed(Protocol):
    """Stands in for all the drivers, as a recording does."""

    first_seq: int

    def prepare(self, daemon: "Daemon") -> None: ...

    def play(self, daemon: "Daemon") -> None: ...


class Daemon:
    """One that is not `live` is a replay: it has no control socket, metrics or lasting log."""

    def __init__(
        self,
        rig: Rig,
        sinks: Sequence[Sink] = (),
        *,
        live: bool = True,
        record: Path | None = None,
        feed: Feed | None = None,
    ) -> None:
        self.stop = Event()
        """Set it to end `run`, which first delivers whatever is pending."""
        self.rig, self.ready = rig, False
        self.arming, self.recorder = Arming(), Recorder()
        self.dispatcher = OutputDispatcher(sinks, self.recorder)
        self.pipelines = {
            name: SourcePipeline(name, source, self.dispatcher, self.recorder)
            for name, source in rig.sources.items()
        }
        self.router = InputRouter(
            {name: pipeline.queue for name, pipeline in self.pipelines.items()}, self.recorder
        )
        self._live, self._record, self._feed = live, record, feed
        self.supervisors: dict[str, Supervisor] = {}
        self.detection_log: DetectionLog | None = None
        self.addresses: dict[str, Any] = {}
        self._errors: list[BaseException] = []
        self.started, self._armed = time.monotonic(), False

    def run(self, duration_s: float | None = None) -> None:
        """Run until every source has ended, `stop` is set, or `duration_s` has passed.

        That time counts from when each driver has started, or has failed to.
        """
        with ExitStack() as stack:
            stack.callback(self.stop.set)
            publisher = self._open(stack)
            if self._live:
                systemd.notify(READY=1, STATUS="running")
            self.ready = True
            if publisher:
                wanted = self.rig.publish.wait_for
                waiting = f"; waiting for {wanted} to subscribe" if wanted else ""
                log.info("publishing on %s%s", " and ".join(publisher.endpoints), waiting)
                while publisher.subscribers < wanted and not self.stop.wait(0.02):
                    self._feed_watchdog()
            self._work(duration_s)
        if self._errors:
            raise self._errors[0]

    def stop_on_signals(self) -> None:
        """Make signals stop it in good order, and a later Ctrl-C at once. For the main thread."""
        first: float | None = None

        def handle(number: int, _: object) -> None:
            nonlocal first
            first = first or time.monotonic()
            if number == signal.SIGINT and time.monotonic() - first > 1:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
            # From a thread, since the interrupted code may hold the event's lock.
            Thread(target=self._begin_to_stop).start()

        hangup = [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)  # nohup
        for number in signal.SIGINT, signal.SIGTERM, *hangup:
            signal.signal(number, handle)

    def status(self) -> dict[str, Any]:
        """Plain JSON values, for any thread at any time."""
        return status.status(self)

    def problems(self) -> list[str]:
        """Whatever needs an operator now."""
        return status.problems(self)

    @property
    def emitters(self) -> list[str]:
        return [name for name, source in self.rig.sources.items() if source.driver.emits]

    def _open(self, stack: ExitStack) -> Publisher | None:
        """Whatever can be refused is tried before the slow work of building the stages."""
        rig, record = self.rig, self._record
        in_parts = self._live and not (record and record.suffix.lower() == ".mcap")
        if record and not in_parts:
            refuse_to_overwrite(record)
        for source in rig.sources.values():
            source.driver.check()
        publisher = stack.enter_context(closing(Publisher(rig.publish.endpoint, rig.remote)))
        name = instance.name_for(rig.publish.endpoint)
        place = instance.claim(name, rig.log.folder) if self._live else instance.temporary()
        self.place = stack.enter_context(place)
        if not self._feed:  # their processes load while the stages are built
            for index, (name, source) in enumerate(rig.sources.items()):
                socket = self.place.folder / f"frames-{index}"
                each = Supervisor(name, source.driver, self.router, self.arming, socket, self._live)
                self.supervisors[name] = stack.enter_context(closing(each))
        if self._feed:
            self.dispatcher.seq = self._feed.first_seq
        if self._live or publisher.endpoints:
            self._start_publishing(publisher, stack)
        controls = Controls(self)
        if self._live:
            self._serve(controls, stack)
        if rig.view.enabled:
            from prismd.web.server import live_view

            if watcher := stack.enter_context(live_view(rig.view, self.status)):
                self.dispatcher.sinks.append(watcher)
        stack.enter_context(single_threaded_blas())
        for pipeline in self.pipelines.values():
            pipeline.build()
        gc.freeze()  # or a full collection would walk all of numba, with the frames waiting
        stack.callback(gc.unfreeze)
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(2_000)  # a command's own suits start-up, but would let garbage pile up
        if self._feed:
            self._feed.prepare(self)
        stack.callback(self.recorder.close)
        if path := record or (self._live and rig.record.at_start and rig.record.folder):
            session = recordings.from_start(self, path, in_parts)
            # Someone who has just typed a bad path wants to know. An unattended rig goes on.
            if session.error and record and not (self._live and session.disk_is_full):
                raise InputError(session.error)
            session.report()
        controls.resume()
        return publisher if publisher.endpoints else None

    def _start_publishing(self, publisher: Publisher, stack: ExitStack) -> None:
        detection_log = self.detection_log = stack.enter_context(
            closing(DetectionLog(self.place.log))
        )
        detection_log.seq = max(detection_log.seq, self.dispatcher.seq)
        publisher.start(detection_log, self.problems)
        stack.callback(publisher.fall_silent)
        self.dispatcher.publisher, self.dispatcher.seq = publisher, detection_log.seq
        self.addresses["endpoints"] = publisher.endpoints
        for name, source in self.rig.sources.items():
            if detection_log.interrupted and source.stages:
                detail = "the daemon died, and nothing was examined until it started again"
                self.dispatcher.deliver(Gap.missing(name, time.time_ns(), 0, 0, detail))

    def _serve(self, controls: Controls, stack: ExitStack) -> None:
        self.addresses |= {"name": self.place.name, "log": str(self.place.log)}
        stack.enter_context(closing(ControlServer(self.place.folder, self.rig.remote, controls)))
        if self.rig.metrics.enabled:
            from prismd.daemon.metrics import serving

            self.addresses["metrics"] = stack.enter_context(serving(self.rig.metrics, self.status))
        log.info("logging detections in %s", self.place.log)
        if self.emitters:
            log.info("the lasers are disarmed; `prismd ctl arm --for SECONDS` arms them")

    def _work(self, duration_s: float | None) -> None:
        jobs = [partial(each.run, self.stop) for each in self.supervisors.values()]
        feeders = [self._start(job) for job in jobs]
        if self._feed:
            feeders.append(self._start(partial(self._feed.play, self)))
        pipelines = {
            pipeline: self._start(partial(self._examine, pipeline))
            for pipeline in self.pipelines.values()
        }
        if self._live and self.detection_log:
            Thread(target=self._keep_log, args=(self.detection_log,), daemon=True).start()
        # Navigation alone is not worth going on for.
        pairs = zip(feeders, self.rig.sources.values(), strict=False)
        needed = [each for each, source in pairs if source.stages] or feeders
        end = math.inf
        while (thread := _alive(needed)) and not self.stop.is_set() and time.monotonic() < end:
            starting = any(each.state == "starting" for each in self.supervisors.values())
            if duration_s is not None and not starting:
                end = min(end, time.monotonic() + duration_s)
            thread.join(min(self._tick(), max(end - time.monotonic(), 0)))
        self._begin_to_stop()
        if self._live:
            systemd.notify(STOPPING=1)
        while thread := _alive(feeders):
            thread.join(self._tick())
            for pipeline in pipelines:
                if pipeline.stuck:
                    pipeline.queue.close()
        for pipeline, thread in pipelines.items():
            pipeline.queue.close()
            while thread.is_alive() and not (self._live and pipeline.stuck):
                thread.join(self._tick())
            if thread.is_alive():
                self._errors.append(
                    InputError(f"{pipeline.name}: the stages were stuck at the end")
                )
        self.dispatcher.sum_up(now=True)

    def _begin_to_stop(self) -> None:
        self.arming.disarm("the daemon is stopping")
        self.stop.set()

    def _start(self, job: Callable[[], None]) -> Thread:
        def guarded() -> None:
            try:
                job()
            except BaseException as error:
                self._errors.append(error)
                self._begin_to_stop()

        thread = Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _examine(self, pipeline: SourcePipeline) -> None:
        with closing(pipeline.queue):
            pipeline.run()

    def _keep_log(self, detection_log: DetectionLog) -> None:
        while not self.stop.wait(1):
            detection_log.sync()

    def _tick(self) -> float:
        """The housekeeping. Returns how long it may be until the next."""
        for name, pipeline in self.pipelines.items():
            pipeline.stats.sample(self.router.frames[name])
        self.dispatcher.sum_up()
        laser = self.arming.status()
        if laser["armed"] != self._armed:
            self._armed = laser["armed"]
            for name in self.emitters:
                state = State(source=name, time_ns=time.time_ns(), name="arming", values=laser)
                self.recorder.add(Role.OUTPUT, state)
        return self._feed_watchdog()

    def _feed_watchdog(self) -> float:
        """Stages that wait for a frame are well, and so are those that are quick to finish one."""
        patience = systemd.watchdog_s() if self._live else None
        if patience and all(
            pipeline.busy_s < min(patience / 2, STALL_S) for pipeline in self.pipelines.values()
        ):
            systemd.notify(WATCHDOG=1, STATUS="; ".join(self.problems()) or "running")
        return min(TICK_S, patience / 4) if patience else TICK_S


def _alive(threads: Sequence[Thread]) -> Thread | None:
    return next((thread for thread in threads if thread.is_alive()), None)
