"""`mem doctor`: check each part, and say how to mend it."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from memory_pipeline.cli import output
from memory_pipeline.cli.command import command
from memory_pipeline.cli.output import count, plain, styled
from memory_pipeline.config.locations import find_home, hook_folder, hook_log
from memory_pipeline.domain.errors import (
    CheckFailedError,
    InputError,
    PoimenError,
    disk_faults,
    first_line,
)
from memory_pipeline.integrations.install_checks import Installation, check_installations
from memory_pipeline.memory.admin.health import check_log, probe_services
from memory_pipeline.memory.admin.parity import check_drift
from memory_pipeline.memory.admin.project_selection import require_stored
from memory_pipeline.memory.admin.splits import split_warnings
from memory_pipeline.memory.capture.spool import Spool
from memory_pipeline.memory.facade import Memory, memory_from_stores
from memory_pipeline.memory.ingest.vectors import require_same_model
from memory_pipeline.memory.results import Verified
from memory_pipeline.memory.store import Store
from memory_pipeline.memory.store_factory import open_stores
from memory_pipeline.orchestration.address import named_server, up_server

_RECENT_SECONDS, _STUCK_SECONDS = 24 * 60 * 60, 120
_SERVERS = {"postgres": "PostgreSQL", "opensearch": "OpenSearch"}


@dataclass(frozen=True)
class DoctorCheck:
    name: str
    ok: bool
    detail: str
    remedy: str = ""


@command(example="mem doctor")
def doctor(project: str | None) -> int:
    """Check the model, the logs, the indexes, the services and the hooks. Exits 1 at a fault."""
    home = find_home()
    try:
        stores = open_stores(project=project)
    except PoimenError as error:
        checks = [
            DoctorCheck("settings", False, str(error), "Correct that, and run `mem doctor` again.")
        ]
    else:
        if _can_be_mistyped(project, stores):
            require_stored(project, memory_from_stores(stores))
        checks = _team(stores) if stores[0].settings.url else _own(stores)
        checks.append(_sandbox(stores[0]))
    checks += [_prefect(home), *_hooks(home), *_hook_faults(home)]
    report = {"ok": all(check.ok for check in checks), "checks": checks}
    output.result(report, lambda _: _describe_checks(checks))
    return 0 if report["ok"] else CheckFailedError.exit_status


def _sandbox(store: Store) -> DoctorCheck:
    """Only workflows need one, so to have none is no fault of memory's."""
    from memory_pipeline.agents.sandbox.sandbox import NoSandboxError, Sandbox

    settings = replace(store.settings, sandbox_reads=(), sandbox_caches=())
    try:
        return DoctorCheck("sandbox", True, Sandbox(store.home, settings).describe())
    except NoSandboxError as error:
        return DoctorCheck(
            "sandbox", True, f"none works, so `poimen run` is refused: {error.fault}"
        )


def _can_be_mistyped(given: str | None, stores: list[Store]) -> bool:
    """In a home with no project yet, POIMEN_PROJECT names the first."""
    return given is not None or bool(memory_from_stores(stores).projects())


def _own(stores: list[Store]) -> list[DoctorCheck]:
    remedy = "Check the network or HF_HOME, and the `model` setting."
    servers = list(_servers(stores[0]))
    checks = [_checked("model", remedy, _model, stores[0]), *servers]
    checks += [
        DoctorCheck("project", True, f"{s.path}: {s.reason}.") for s in split_warnings(stores[0])
    ]
    for store in stores:
        rebuild = f"Run `mem rebuild --project {store.project}`."
        indexed = store if all(check.ok for check in servers) else store.embedded()
        checks.append(_checked("log", "Restore the damaged line from a backup.", _log, store))
        checks += [_checked("index", rebuild, _index, indexed)] if checks[-1].ok else []
    return checks


def _team(caches: list[Store]) -> list[DoctorCheck]:
    """A client has no model, and the log is the server's."""

    def server(cache: Store) -> str:
        status = memory_from_stores(caches).status()
        held = f"{status.server} has {count(status.records, 'record')} of {status.project}."
        return " ".join([held, *status.degraded])

    def cached(cache: Store) -> str:
        check_log(cache)
        with cache.reading() as index:
            return f"{cache.project}: {count(len(index.lessons.live()), 'lesson')}"

    folder = hook_folder(caches[0].home)
    remedy = f"Delete {folder}. What has not been sent from there is lost."
    return [
        _checked("server", "Hooks go on from the cache meanwhile.", server, caches[0]),
        *(_checked("cache", remedy, cached, cache) for cache in caches),
    ]


def _checked(name: str, remedy: str, probe: Callable[[Store], str], store: Store) -> DoctorCheck:
    try:
        with disk_faults():
            return DoctorCheck(name, True, probe(store))
    except PoimenError as error:
        return DoctorCheck(name, False, " ".join(str(error).split()), remedy)


def _model(store: Store) -> str:
    return f"{store.embedder.name}, {store.embedder.embed(['doctor']).shape[1]} dimensions"


def _log(store: Store) -> str:
    return f"{store.project}: {count(check_log(store), 'event')}; `mem verify` also reads the runs"


def _index(store: Store) -> str:
    drift = check_drift(store)
    if not drift.ok:
        raise CheckFailedError(f"{store.project}: {drift.describe()}")
    with store.reading() as index:
        require_same_model(store, index)
    return f"{store.project}: {drift.describe()}"


def _servers(store: Store) -> Iterator[DoctorCheck]:
    faults = probe_services(store.settings)
    for name, fault in faults.items():
        remedy = "Writes reach the log meanwhile, and the server catches up." if fault else ""
        yield DoctorCheck("services", not fault, fault or f"{_SERVERS[name]} answers", remedy)
    if faults and not faults["postgres"]:
        try:
            store.require_own_servers()
        except PoimenError as error:
            cause, _, remedy = str(error).partition(". ")
            yield DoctorCheck("services", False, cause, remedy)


def _prefect(home: Path) -> DoctorCheck:
    if not (server := named_server(home) or up_server(home)):
        return DoctorCheck(
            "services", True, "Prefect is not needed, and `poimen up` is not running"
        )
    from memory_pipeline.orchestration.flow_launcher import connect

    try:
        connect(home, server)
    except PoimenError as error:
        remedy = "Restart `poimen up`."
        if os.environ.get("PREFECT_API_URL"):
            remedy = "Start that server, check its credential, or unset PREFECT_API_URL."
        return DoctorCheck("services", False, first_line(error), remedy)
    return DoctorCheck("services", True, f"Prefect answers at {server.ui}")


def _hooks(home: Path) -> list[DoctorCheck]:
    hint = "none is installed here; `mem install AGENT` adds one"
    return list(map(_hook, check_installations(home))) or [DoctorCheck("hooks", True, hint)]


def _hook(found: Installation) -> DoctorCheck:
    fired = "it has not fired yet"
    if found.last_fired is not None:
        fired = time.strftime(
            "it last fired at %Y-%m-%d %H:%M:%S UTC", time.gmtime(found.last_fired)
        )
    if found.fault:
        return DoctorCheck("hooks", False, f"{found.fault.cause}; {fired}", found.fault.remedy)
    return DoctorCheck("hooks", True, f"{found.agent.title}, in {found.path}; {fired}")


def _hook_faults(home: Path) -> Iterator[DoctorCheck]:
    log, waiting = hook_log(home), []
    with suppress(InputError):  # Bad settings have a check of their own.
        waiting = Spool(hook_folder(home)).waiting()
    if log.exists() and time.time() - log.stat().st_mtime < _RECENT_SECONDS:
        latest = log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
        yield DoctorCheck(
            "hooks", False, f"had a fault: {latest}", f"Mend its cause, then delete {log}."
        )
    if waiting and time.time() - int(waiting[0].name.partition("-")[0]) / 1e9 > _STUCK_SECONDS:
        detail = f"{count(len(waiting), 'action')} in the spool, not learned from"
        yield DoctorCheck(
            "hooks", False, detail, "Run `mem resolve`, which learns from them or says why not."
        )


def _describe_checks(checks: list[DoctorCheck]) -> Iterator[str]:
    for check in checks:
        mark = styled("ok   ", fg="green") if check.ok else styled("FAULT", fg="red")
        yield f"{mark} {check.name:9}{plain(check.detail)}"
        if check.remedy:
            yield f"{'':15}{plain(check.remedy)}"


@command(example="mem verify --project shop")
def verify(project: str | None) -> int:
    """Check every hash in the logs of this project and `global`, and the indexes against them."""
    with Memory(project=project) as memory:
        require_stored(project, memory)
        verified = memory.verify()
    output.warn(verified.warnings)
    output.result(verified, _describe_verified)
    return 0 if verified.ok else CheckFailedError.exit_status


def _describe_verified(verified: Verified) -> Iterator[str]:
    yield from map(plain, verified.problems)
    if verified.ok:
        yield f"Checked {count(verified.events, 'event')}: the log is whole and the index matches."
