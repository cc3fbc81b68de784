"""The client: a few calls by name, and a typed way to make any other."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Self

import grpc

from muster import v1
from muster._session import Request, Response, Session, logger
from muster._settings import TOKEN_VARIABLE, find_settings
from muster.errors import CallError, FailedPrecondition, OutOfRange, TimedOut, Unavailable
from muster.v1.muster_pb2_grpc import MusterStub
from muster.v1.users_pb2_grpc import UsersStub

_ENDED = (v1.JOB_STATE_SUCCEEDED, v1.JOB_STATE_FAILED, v1.JOB_STATE_CANCELLED)
# So that even a timeout of 0 finds a job that has ended.
_LEAST_READ_SECONDS = 1


class Client:
    """Talks to a cluster's leader, whichever replica that is. Threads may share one.

    It reads the file `config`, or else MUSTER_CONFIG's, or else ~/.config/muster/client.yaml. `servers` replaces that
    file's. The token is `token`, or else MUSTER_TOKEN, or else the file's, or else that of `muster login`.

    A call keeps trying for `patience` seconds, and then raises `Unavailable`. Nothing is connected until the first.
    """

    def __init__(
        self,
        config: str | os.PathLike[str] | None = None,
        *,
        servers: Sequence[str] = (),
        token: str | None = None,
        patience: float = 20,
    ) -> None:
        self._session = Session(find_settings(config, servers, token), patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Calls and streams that are under way raise `Closed`."""
        self._session.replicas.close()

    def call(
        self, method: Callable[[MusterStub], grpc.UnaryUnaryMultiCallable[Request, Response]], request: Request
    ) -> Response:
        """Makes any call that has one answer: `call(lambda api: api.ListNodes, v1.ListNodesRequest())`.

        An empty `request_id` is filled in, with the same one for every try.
        """
        return self._session.call(lambda replica: method(replica.muster), request)

    def call_users(
        self, method: Callable[[UsersStub], grpc.UnaryUnaryMultiCallable[Request, Response]], request: Request
    ) -> Response:
        """As `call`, for the service `Users`."""
        return self._session.call(lambda replica: method(replica.users), request)

    def stream(
        self, method: Callable[[MusterStub], grpc.UnaryStreamMultiCallable[Request, Response]], request: Request
    ) -> Generator[Response, None, None]:
        """Makes any call that answers with a stream. One that breaks raises `Unavailable`, and is not resumed."""
        return self._session.stream(lambda replica: method(replica.muster), request)

    def tunnel(self, frames: Iterator[v1.TunnelFrame]) -> Generator[v1.TunnelFrame, None, None]:
        """Exchanges the frames of tunnel.proto with a worker, from `open` and `begin` on. It is tried once."""
        # Frames cannot be sent twice, so a call that can finds the leader first.
        self.call(lambda api: api.WhoAmI, v1.WhoAmIRequest())
        return self._session.exchange(lambda replica: replica.muster.Tunnel, frames)

    def submit(
        self, spec: v1.JobSpec, *, environment: Mapping[str, str] | None = None, request_id: str = ""
    ) -> v1.SubmitResponse:
        """Queues a job. Its workers inherit `environment`, such as `os.environ`, but never MUSTER_TOKEN."""
        inherited = {name: value for name, value in (environment or {}).items() if name != TOKEN_VARIABLE}
        return self.call(
            lambda api: api.Submit, v1.SubmitRequest(request_id=request_id, job=spec, environment=inherited)
        )

    def job(self, job_id: int) -> v1.Job:
        return self.call(lambda api: api.GetJob, v1.GetJobRequest(id=job_id))

    def cancel(self, job_id: int, *, request_id: str = "") -> v1.Job:
        """Running workers get their grace period, so the job may not have ended when this returns."""
        return self.call(lambda api: api.CancelJob, v1.CancelJobRequest(request_id=request_id, id=job_id))

    def wait(self, job_id: int, *, timeout: float | None = None) -> v1.Job:
        """Returns the job once it has ended, in any way. It outlasts any outage, unless `timeout` seconds pass."""
        deadline = None if timeout is None else time.monotonic() + timeout
        try:
            return self._wait_until(job_id, lambda job: job.state in _ENDED, deadline)
        except TimedOut:
            raise TimedOut(f"job {job_id} was not seen to end within {timeout} s") from None

    def _wait_until(self, job_id: int, is_ready: Callable[[v1.Job], bool], deadline: float | None = None) -> v1.Job:
        def read() -> v1.Job:
            by = None if deadline is None else max(deadline, time.monotonic() + _LEAST_READ_SECONDS)
            return self._session.call(lambda replica: replica.muster.GetJob, v1.GetJobRequest(id=job_id), by)

        while True:
            try:
                if is_ready(job := read()):
                    return job
                changes = self._session.stream(
                    lambda replica: replica.muster.Watch, v1.WatchRequest(job=job_id), deadline
                )
                with closing(changes):
                    # The first message says that the watch has begun, so nothing can slip between it and the read.
                    for _ in changes:
                        if is_ready(job := read()):
                            return job
                raise Unavailable("the watch ended")
            except CallError as error:
                self._session.ride_out(error, deadline)

    def watch(self, *, job_id: int | None = None, from_index: int | None = None) -> Generator[v1.Event, None, None]:
        """Gives each event once, in log order, through any outage. By default it starts from the time of this call."""
        if from_index is None:
            from_index = self.call(lambda api: api.ListEvents, v1.ListEventsRequest(limit=1)).index + 1
        return self._events(v1.WatchRequest(from_index=from_index, job=job_id))

    def _events(self, request: v1.WatchRequest) -> Generator[v1.Event, None, None]:
        while True:
            try:
                with closing(self.stream(lambda api: api.Watch, request)) as responses:
                    for response in responses:
                        # Not on the opening message, which would turn 0, "all that are kept", into 1.
                        if response.events:
                            request.from_index = response.index + 1
                        yield from response.events
                raise Unavailable("the watch ended")
            except CallError as error:
                self._session.ride_out(error)

    def logs(
        self, job_id: int, *, worker: int = 0, attempt: int | None = None, follow: bool = False
    ) -> Generator[bytes, None, None]:
        """Gives one worker's output: that of every attempt in turn, or of one, counting from 1.

        With `follow` it goes on until the job or that attempt ends, through any outage.
        """
        if attempt is not None and attempt < 1:
            raise ValueError("attempts are counted from 1")
        job = self.job(job_id)
        if job.HasField("array") or job.HasField("service"):
            advice = "an array; ask for one of its members" if job.HasField("array") else "a service; ask for a replica"
            raise FailedPrecondition(f"job {job_id} is {advice}", grpc.StatusCode.FAILED_PRECONDITION)
        for number in itertools.count(1) if attempt is None else [attempt]:
            if follow:
                job = self._await_attempt(job_id, number)
            if attempt is None and number > len(job.attempts):
                return
            try:
                yield from self._output(v1.LogsRequest(job=job_id, attempt=number, worker=worker, follow=follow))
            except OutOfRange as error:
                if attempt is not None:
                    raise
                logger.warning("job %d, attempt %d: %s", job_id, number, error)

    def _await_attempt(self, job_id: int, number: int) -> v1.Job:
        return self._wait_until(job_id, lambda job: len(job.attempts) >= number or job.state in _ENDED)

    def _output(self, request: v1.LogsRequest) -> Iterator[bytes]:
        """A stream that breaks is taken up again at the byte where it stopped."""
        while True:
            began_at = request.offset
            try:
                with closing(self.stream(lambda api: api.Logs, request)) as chunks:
                    for chunk in chunks:
                        if (lost := chunk.offset - request.offset) > 0:
                            logger.warning("job %d: %d bytes of output have been rotated away", request.job, lost)
                        request.offset = chunk.offset + len(chunk.data)
                        yield chunk.data
                return
            except CallError as error:
                if not request.follow and request.offset == began_at:
                    raise
                self._session.ride_out(error)
