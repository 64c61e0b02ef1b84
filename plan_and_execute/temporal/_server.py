"""Reaching a Temporal server, from an event loop that is ours alone."""

import asyncio
import contextlib
import logging
import os
import re
from collections.abc import Coroutine, Iterator
from functools import cache
from typing import Any, TypeVar

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import PayloadLimitsConfig, RPCError, RPCStatusCode

from plan_and_execute._plan.errors import ConfigurationError, RunError
from plan_and_execute._plan.values.redaction import redact
from plan_and_execute._runtime import threads
from plan_and_execute._runtime.modes import Mode
from plan_and_execute.temporal._payloads import MAX_PAYLOAD_BYTES

T = TypeVar("T")

_CONNECT_SECONDS = 10
_HOST_AND_PORT = re.compile(r"[^\s/@]+:\d{1,5}")
_NO_WARNING = PayloadLimitsConfig(payloads_warn_size=MAX_PAYLOAD_BYTES)
_REFUSED = (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED)


@cache
def _runtime() -> Runtime:
    """The SDK's default one logs to stdout, where the command prints its JSON."""
    forwarding = LogForwardingConfig(logging.getLogger("temporalio"))
    logs = LoggingConfig(LoggingConfig.default.filter, forwarding)
    return Runtime(telemetry=TelemetryConfig(logging=logs))


async def on_loop(mode: Mode, work: Coroutine[Any, Any, T]) -> T:
    """Wait for `work`, which is cancelled if the caller is interrupted."""
    # Not the loop that async tools share: one of them could block it, and stop the heartbeats.
    future = asyncio.run_coroutine_threadsafe(work, threads.background_loop("temporal"))
    try:
        return (
            threads.result(future) if mode is Mode.BLOCKING else await asyncio.wrap_future(future)
        )
    finally:
        future.cancel()


class TemporalServer:
    """Where runs live: a server, a namespace and a task queue. It connects on first use."""

    def __init__(
        self, address: str | Client | None, namespace: str | None, task_queue: str | None
    ) -> None:
        for name, value in {"namespace": namespace, "task_queue": task_queue}.items():
            if value is not None and not (isinstance(value, str) and value.strip()):
                raise ConfigurationError(f"{name} must be a non-empty string, not {value!r}.")
        self.task_queue = task_queue or os.environ.get("TEMPORAL_TASK_QUEUE") or "plan-and-execute"
        self._connecting = asyncio.Lock()
        self._client = address if isinstance(address, Client) else None
        if isinstance(address, Client):
            if namespace not in (None, address.namespace):
                raise ConfigurationError("A connected Client has its namespace. Do not pass one.")
            host = address.service_client.config.target_host
            self._options: dict[str, Any] = {"target_host": host, "namespace": address.namespace}
        else:
            self._options = _options(address, namespace)
        self.address, self.namespace = self._options["target_host"], self._options["namespace"]

    async def client(self) -> Client:
        async with self._connecting:
            self._client = self._client or await self._connect()
            return self._client

    @contextlib.contextmanager
    def errors(self) -> Iterator[None]:
        """Turn the SDK's errors into ours."""
        try:
            yield
        except RPCError as error:
            if error.status in _REFUSED:
                raise ConfigurationError(
                    f"Temporal at {self.address} refused access to the namespace "
                    f"{self.namespace!r} ({self._safe(error)}). Check TEMPORAL_API_KEY, or the "
                    "TLS certificate."
                ) from None
            raise RunError(
                f"Temporal at {self.address} failed ({self._safe(error)}). A run that has started "
                "is kept there: check the server, then resume the run."
            ) from None

    async def _connect(self) -> Client:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                client = await Client.connect(
                    **self._options, runtime=_runtime(), payload_limits=_NO_WARNING
                )
        except (RuntimeError, ValueError, TimeoutError) as error:
            # The SDK nests its causes in one long line, and the innermost says the most.
            causes = re.findall(r'message: "([^"]+)"', self._safe(error))
            why = causes[-1] if causes else self._safe(error) or "no answer"
            raise RunError(
                f"Cannot reach Temporal at {self.address} ({why}). "
                "Check the address and TLS settings, or start a server: temporal server start-dev"
            ) from None
        try:
            request = DescribeNamespaceRequest(namespace=self.namespace)
            await client.workflow_service.describe_namespace(request)
        except RPCError as error:  # any other comes again at the first real call, if it matters
            if error.status is RPCStatusCode.NOT_FOUND:
                raise ConfigurationError(
                    f"Temporal at {self.address} has no namespace {self.namespace!r}. Create it "
                    f"with: temporal operator namespace create --namespace {self.namespace}"
                ) from None
        return client

    def _safe(self, error: Exception) -> str:
        return redact(str(error), [self._options.get("api_key", "")])


def _options(address: str | None, namespace: str | None) -> dict[str, Any]:
    """The SDK's own settings (`TEMPORAL_*` variables and `temporal.toml`), under those given."""
    if address is not None and not (isinstance(address, str) and _HOST_AND_PORT.fullmatch(address)):
        raise ConfigurationError(
            f"The address must be HOST:PORT, such as localhost:7233, not {redact(repr(address))}."
        )
    try:
        found = ClientConfig.load_client_connect_config()
    except (OSError, RuntimeError, ValueError) as error:
        raise ConfigurationError(
            f"Temporal's settings cannot be read: {redact(str(error))}"
        ) from None
    given = {"target_host": address, "namespace": namespace}
    defaults = {"target_host": "localhost:7233", "namespace": "default"}
    return {**defaults, **found, **{name: value for name, value in given.items() if value}}
