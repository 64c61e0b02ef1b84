"""Threads, and the turns that runs follow, in a store.

A run's settings name their turns by digest. So a table that the first turn loaded is saved once
more, and not once for each later turn. A digest begins with the mark of the turn's run. Deleting
that run erases the turn.
"""

import hashlib
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import IntegrityError

from plan_and_execute._engine.settings import RunSettings, Turn
from plan_and_execute._plan.errors import RunError, thread_is_busy
from plan_and_execute._plan.values.text import to_text
from plan_and_execute._store.database import Database, tasks, threads, turns, turns_used
from plan_and_execute._store.records import from_record, to_record

_DIGEST_CHARS = 64
_to_json = json.JSONEncoder(separators=(",", ":")).encode


class Conversations:
    """The tables of threads and turns. Every method may raise `RunError`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def last_turn(self, thread_id: str) -> tuple[int, str | None]:
        """The number and the id of the thread's last run."""
        self._database.add_thread_tables()
        query = sql.select(threads.c.turn, threads.c.run_id).where(threads.c.thread_id == thread_id)
        with self._database.transaction() as connection:
            row = connection.execute(query.order_by(threads.c.turn.desc()).limit(1)).first()
        return (0, None) if row is None else (row.turn, row.run_id)

    def first_entry(
        self, settings: RunSettings, turn: int
    ) -> tuple[dict[str, Any], Callable[[sql.Connection], None] | None]:
        """A run's settings in their stored form, and what must be saved together with them."""
        held = settings.held
        settings = replace(settings, injected=dict.fromkeys(settings.injected))
        if not held and settings.thread_id is None:
            return to_record(settings), None
        self._database.add_thread_tables()
        bodies = {id(each): _body(each) for each in held if each.digest is None}
        own = replace(settings, turns=(), reuse=None, inputs=settings.inputs_beyond(held))
        entry = to_record(own) | {"turns": [each.digest for each in settings.turns]}
        entry |= {"reuse": settings.reuse.digest} if settings.reuse else {}

        def save(connection: sql.Connection) -> None:
            self._database.lock_shared_tables(connection)  # or a turn that is there could go
            if settings.thread_id is not None:
                row = {"thread_id": settings.thread_id, "turn": turn, "run_id": settings.run_id}
                try:
                    connection.execute(threads.insert(), row)
                except IntegrityError:
                    raise thread_is_busy(settings.thread_id) from None
            by_digest = {each.digest: each for each in held}
            query = sql.select(turns.c.digest).where(turns.c.digest.in_(by_digest))
            for digest in by_digest.keys() - set(connection.scalars(query)):
                body = bodies.get(id(by_digest[digest])) or _body(by_digest[digest])
                connection.execute(turns.insert(), {"digest": digest, "body": body})
            if links := [{"run_id": settings.run_id, "digest": digest} for digest in by_digest]:
                connection.execute(turns_used.insert(), links)

        return entry, save

    def settings_of(self, entry: dict[str, Any], *, lenient: bool = False) -> RunSettings:
        """The settings that a first entry stands for."""
        settings: RunSettings = from_record(entry, lenient=lenient)
        if not (entry.get("turns") or entry.get("reuse")):
            return replace(settings, turns=()) if "turns" in entry else settings
        before = tuple(map(self._turn, entry["turns"]))
        reuse = self._turn(entry["reuse"]) if "reuse" in entry else None
        inputs = settings.inputs_from([*before, *filter(None, [reuse])]) | settings.inputs
        return replace(settings, turns=before, reuse=reuse, inputs=inputs)

    def forget(self, connection: sql.Connection, run_id: str, keeps_results: bool) -> None:
        """Take a run out of its thread, and remove the turns that no other run follows."""
        if self._database.has_thread_tables(connection):
            self._database.lock_shared_tables(connection)
            for table in (threads, turns_used):
                connection.execute(table.delete().where(table.c.run_id == run_id))
            is_used = sql.exists().where(turns_used.c.digest == turns.c.digest)
            connection.execute(turns.delete().where(~is_used))
            own = sql.select(turns).where(turns.c.digest.startswith(_mark(run_id)))
            for digest, body in connection.execute(own).all():
                # As data, since the classes of its results may not be loaded here.
                data = json.loads(body.partition(" ")[2]) | {"task": "", "reply": ""}
                results = () if keeps_results else ("steps", "inputs", "input_digests")
                gone = ("history", "done", "left", *results)
                left = {name: value for name, value in data.items() if name not in gone}
                erased = {"body": _signed(left | {"is_deleted": True})}
                connection.execute(turns.update().where(turns.c.digest == digest), erased)

    def holders(self, run_id: str, task: str) -> list[tuple[str, str | None]]:
        """The runs that hold this one's turn, the newest first, each with the turn's digest.

        A turn from before digests had a mark cannot be erased, since equal turns share it. It
        comes with `None`, for each later run that holds a turn of this task in no other thread.
        """
        start = _to_json(to_record(Turn(task, ""))).rpartition('"reply"')[0]
        own = sql.select(tasks.c.number).where(tasks.c.run_id == run_id).scalar_subquery()
        thread = sql.select(threads.c.thread_id).where(threads.c.run_id == run_id)
        is_marked = turns.c.digest.startswith(_mark(run_id))
        may_be_own = sql.and_(
            sql.func.substr(turns.c.body, 1, _DIGEST_CHARS + 1 + len(start))
            == turns.c.digest + f" {start}",
            threads.c.thread_id.is_(None) | threads.c.thread_id.in_(thread.correlate(None)),
        )
        query = (
            sql.select(tasks.c.run_id, sql.case((is_marked, turns.c.digest)))
            .select_from(turns.join(turns_used).join(tasks, tasks.c.run_id == turns_used.c.run_id))
            .outerjoin(threads, threads.c.run_id == tasks.c.run_id)
            .where(tasks.c.number > own.correlate(None), is_marked | may_be_own)
            .order_by(tasks.c.number.desc())
        )
        with self._database.transaction() as connection:
            has_turns = self._database.has_thread_tables(connection)
            return [(row[0], row[1]) for row in connection.execute(query)] if has_turns else []

    def _turn(self, digest: str) -> Turn:
        """Read afresh for each run, so that no two share a live object."""
        with self._database.transaction() as connection:
            body = connection.scalar(sql.select(turns.c.body).where(turns.c.digest == digest))
        checksum, _, text = (body or "").partition(" ")
        if checksum != _digest(text):
            raise RunError(
                f"An earlier turn in {self._database.name} is missing or was changed. "
                "Restore the store from a backup, or begin a new thread."
            )
        # After a restart, a class that only an old result needs may not be defined.
        turn: Turn = from_record(json.loads(text), lenient=True)
        turn.digest = digest
        return turn


def _body(turn: Turn) -> str:
    """The turn's checksum and its JSON. The name that it gets here stays, in any store."""
    steps = (replace(k, text=None) if k.text == to_text(k.value) else k for k in turn.steps)
    body = _signed(
        to_record(replace(turn, steps=tuple(steps), injected=dict.fromkeys(turn.injected)))
    )
    turn.digest = turn.digest or _mark(turn.run_id) + body[:32]
    return body


def _signed(data: Any) -> str:
    text = _to_json(data)
    return f"{_digest(text)} {text}"


def _mark(run_id: str) -> str:
    return _digest(run_id)[:32]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
