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
from threading import Thread

from prismd.daemon import instance, systemd
from prismd.daemon.config import Rig
from prismd.daemon.control import recordings
from prismd.daemon.control.controls import Controls
from prismd.daemon.control.server import ControlServer
from prismd.daemon.frame_server import FrameServer
from prismd.daemon.hosting.supervisor import Supervisor
from prismd.daemon.replay.playback import Playback
from prismd.daemon.state import DaemonState
from prismd.daemon.stream.bookmarks import SavedBookmarks
from prismd.daemon.stream.detection_log import DetectionLog
from prismd.daemon.stream.dispatcher import Sink
from prismd.daemon.stream.publisher import Publisher
from prismd.daemon.stream.source_pipeline import STALL_S
from prismd.drivers.bookmark import Bookmark
from prismd.errors import InputError
from prismd.formats.recording import Role
from prismd.messages import Gap, State
from prismd.pipeline.compute.workers import single_threaded_blas

log = logging.getLogger(__name__)

TICK_S, SYNC_S = 0.25, 1.0


class Daemon:
    """One that is not `live` is a replay: it has no control socket, metrics or lasting log."""

    def __init__(
        self,
        rig: Rig,
        sinks: Sequence[Sink] = (),
        *,
        live: bool = True,
        record: Path | None = None,
        playback: Playback | None = None,
    ) -> None:
        """A `playback` stands in for all the drivers."""
        self.state = DaemonState(rig, sinks)
        self._live, self._record, self._playback = live, record, playback
        self._errors: list[BaseException] = []
        self._armed = self.signalled = False

    def run(self, duration_s: float | None = None) -> None:
        """Run until every source has ended, `state.stop` is set, or `duration_s` has passed.

        That time counts from when each driver has started, or has failed to.
        """
        state = self.state
        with ExitStack() as stack:
            stack.callback(state.stop.set)
            publisher = self._open(stack)
            if self._live:
                systemd.notify(READY=1, STATUS="running")
            state.ready = True
            if publisher:
                wanted = state.rig.publish.wait_for
                waiting = f"; waiting for {wanted} to subscribe" if wanted else ""
                log.info("publishing on %s%s", " and ".join(publisher.endpoints), waiting)
                while publisher.subscribers < wanted and not state.stop.wait(0.02):
                    self._feed_watchdog()
            self._work(duration_s)
        if self._errors:
            raise self._errors[0]
        if self._live and state.log and state.log.unwritten:
            raise InputError(f"{state.log.unwritten}: {state.log.error}")
        if state.dispatcher.failures and not self._live:
            raise InputError("\n".join(state.dispatcher.failures))

    def stop_on_signals(self) -> None:
        """Make signals stop it in good order, and a later Ctrl-C at once. For the main thread."""
        first: float | None = None

        def handle(number: int, _: object) -> None:
            nonlocal first
            first, self.signalled = first or time.monotonic(), True
            if number == signal.SIGINT and time.monotonic() - first > 1:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
            # From a thread, since the interrupted code may hold the event's lock.
            Thread(target=self._begin_to_stop).start()

        hangup = [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)  # nohup
        for number in signal.SIGINT, signal.SIGTERM, *hangup:
            signal.signal(number, handle)

    def _open(self, stack: ExitStack) -> Publisher | None:
        """Whatever can be refused is tried before the slow work of building the stages."""
        state, rig, record = self.state, self.state.rig, self._record
        session = None
        if record:
            session = recordings.new_session(state, record, None if self._live else True)
        elif self._live and rig.record.at_start and rig.record.folder:
            session = recordings.new_session(state, rig.record.folder, one_file=False)
        for source in rig.sources.values():
            source.driver.check()
        publisher = stack.enter_context(closing(Publisher(rig.publish.endpoint, rig.remote)))
        name = instance.name_for(rig.publish.endpoint)
        place = instance.claim(name, rig.log.folder) if self._live else instance.temporary()
        state.place = stack.enter_context(place)
        state.bookmarks = SavedBookmarks(state.place.log)
        if not self._playback:  # their processes load while the stages are built
            for index, (name, source) in enumerate(rig.sources.items()):
                socket = state.place.folder / f"frames-{index}"
                bookmark, driver = state.bookmarks.examined.get(name, Bookmark()), source.driver
                if hasattr(driver, "fitted_to"):
                    driver = driver.fitted_to(source.stages)
                each = Supervisor(
                    name, driver, state.router, state.arming, socket, self._live, bookmark
                )
                state.supervisors[name] = stack.enter_context(closing(each))
        else:
            self._playback.prepare(state)
        if self._live or publisher.endpoints:
            self._start_publishing(publisher, stack)
        controls = Controls(state)
        if self._live:
            self._serve(controls, stack)
        if rig.view.enabled and self._live:
            from prismd.daemon.view import open_view

            controls.board = open_view(state, stack, controls.answer)
        stack.enter_context(single_threaded_blas())
        for pipeline in state.pipelines.values():
            pipeline.build(state.place.folder)
        gc.freeze()  # or a full collection would walk all of numba, with the frames waiting
        stack.callback(gc.unfreeze)
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(2_000)  # a command's own suits start-up, but would let garbage pile up
        stack.callback(state.recorder.close)
        if session:
            recordings.from_start(state, session)
            # Someone who has just typed a bad path wants to know. An unattended rig goes on.
            if session.error and record and not (self._live and session.disk_is_full):
                raise InputError(session.error)
            session.report()
        controls.resume()
        return publisher if publisher.endpoints else None

    def _start_publishing(self, publisher: Publisher, stack: ExitStack) -> None:
        state = self.state
        kept = state.log = stack.enter_context(closing(DetectionLog(state.place.log)))
        kept.seq = max(kept.seq, state.dispatcher.seq)
        publisher.start(kept, state.problems)
        stack.callback(publisher.fall_silent)
        state.dispatcher.publisher, state.dispatcher.seq = publisher, kept.seq
        state.addresses["endpoints"] = publisher.endpoints
        for name, source in state.rig.sources.items():
            if kept.interrupted and source.stages:
                state.dispatcher.deliver(Gap.of(name, time.time_ns(), 0, 0, kept.interrupted))

    def _serve(self, controls: Controls, stack: ExitStack) -> None:
        state = self.state
        state.addresses |= {"name": state.place.name, "log": str(state.place.log)}
        state.addresses["frames"] = f"ipc://{state.place.folder / instance.FRAMES}"
        FrameServer(state, stack)
        ControlServer(controls, stack)
        if state.rig.metrics.enabled:
            from prismd.daemon.metrics import serve_metrics

            state.addresses["metrics"] = serve_metrics(state.rig.metrics, state.status, stack)
        log.info("logging detections in %s", state.place.log)
        if state.emitters:
            log.info("the lasers are disarmed; `prismd ctl arm --for SECONDS` arms them")

    def _work(self, duration_s: float | None) -> None:
        state = self.state
        feeders = [self._start(each.run, state.stop) for each in state.supervisors.values()]
        if self._playback:
            feeders.append(self._start(self._playback.play, state))
        pipelines = {each: self._start(each.run) for each in state.pipelines.values()}
        syncing = self._start(self._keep_syncing)
        # Navigation alone is not worth going on for.
        pairs = zip(feeders, state.rig.sources.values(), strict=False)
        needed = [each for each, source in pairs if source.stages] or feeders
        end = math.inf
        while (thread := _alive(needed)) and not state.stop.is_set() and time.monotonic() < end:
            starting = any(each.state == "starting" for each in state.supervisors.values())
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
                stuck = InputError(f"{pipeline.name}: the stages were stuck at the end")
                self._errors.append(stuck)
        state.dispatcher.sum_up(now=True)
        syncing.join()
        if not self._errors:
            self._sync({name: each.bookmark for name, each in state.supervisors.items()})

    def _begin_to_stop(self) -> None:
        self.state.arming.disarm("the daemon is stopping")
        self.state.stop.set()

    def _start(self, job: Callable[..., None], *arguments: object) -> Thread:
        def guarded() -> None:
            try:
                job(*arguments)
            except BaseException as error:
                self._errors.append(error)
                self._begin_to_stop()

        thread = Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _keep_syncing(self) -> None:
        """A bookmark is saved a second after the stages reach it, as they hold results back."""
        state = self.state
        assert state.bookmarks
        examined = dict(state.bookmarks.examined)
        while self._live and not state.stop.wait(SYNC_S):
            self._sync(examined)
            examined = dict(state.bookmarks.examined)
            for name, each in state.supervisors.items():
                if each.bookmark.values:
                    reach = partial(state.bookmarks.reach, name, each.bookmark)
                    state.pipelines[name].queue.put(reach)

    def _sync(self, examined: dict[str, Bookmark]) -> None:
        """Lines count as examined only once their detections are on the disk."""
        kept, bookmarks = self.state.log, self.state.bookmarks
        if self._live and kept and bookmarks:
            kept.sync()
            if not kept.error:
                bookmarks.save(examined)

    def _tick(self) -> float:
        """The housekeeping. Returns how long it may be until the next."""
        state = self.state
        for name, pipeline in state.pipelines.items():
            pipeline.stats.sample(state.router.frames[name])
        state.dispatcher.sum_up()
        if state.dispatcher.failures and not (self._live or state.log or state.recorder.active):
            state.stop.set()  # a replay with nowhere left for its results
        laser = state.arming.status()
        if laser["armed"] != self._armed:
            self._armed = laser["armed"]
            for name in state.emitters:
                news = State(source=name, time_ns=time.time_ns(), name="arming", values=laser)
                state.recorder.add(Role.OUTPUT, news)
        return self._feed_watchdog()

    def _feed_watchdog(self) -> float:
        """Stages that wait for a frame are well, and so are those that are quick to finish one."""
        patience = systemd.watchdog_s() if self._live else None
        busy_s = max(pipeline.busy_s for pipeline in self.state.pipelines.values())
        if patience and busy_s < min(patience / 2, STALL_S):
            systemd.notify(WATCHDOG=1, STATUS="; ".join(self.state.problems()) or "running")
        return min(TICK_S, patience / 4) if patience else TICK_S


def _alive(threads: Sequence[Thread]) -> Thread | None:
    return next((thread for thread in threads if thread.is_alive()), None)
