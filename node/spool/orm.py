"""Reading and writing through the SQLModel classes, inside the spool's own snapshots and transactions.

Administration uses this: tokens, signal sources, shares and grants. Importing SQLModel takes a third of a second, so
send, poll, ack, forward and hooks use plain SQL, and import neither this module nor the models.
"""

from typing import Any, TypeVar

import sqlmodel
from sqlalchemy import ClauseElement, inspect
from sqlalchemy.dialects import sqlite
from sqlmodel import SQLModel

from agent_comm.node.spool.transaction import Snapshot, Transaction

Model = TypeVar("Model", bound=SQLModel)


def select(db: Snapshot, model: type[Model], *where: Any, order_by: Any = None) -> list[Model]:
    """The rows that meet every condition, such as `TrustRow.agent == name`."""
    rows = db.rows(*_compiled(sqlmodel.select(model).where(*where).order_by(order_by)))
    return [model(**{field: row[column] for field, column in _columns(model).items()}) for row in rows]


def first(db: Snapshot, model: type[Model], *where: Any) -> Model | None:
    return next(iter(select(db, model, *where)), None)


def save(tx: Transaction, row: SQLModel) -> None:
    """Inserts a row, or replaces the one with its primary key."""
    values = {column: getattr(row, field) for field, column in _columns(type(row)).items()}
    tx.execute(*_compiled(sqlmodel.insert(type(row)).prefix_with("OR REPLACE").values(values)))


def update(tx: Transaction, model: type[SQLModel], *where: Any, **values: Any) -> int:
    """Sets columns in the rows that meet every condition, and returns how many those were."""
    return tx.execute(*_compiled(sqlmodel.update(model).where(*where).values(values))).rowcount


def delete(tx: Transaction, model: type[SQLModel], *where: Any) -> int:
    """Deletes the rows that meet every condition, and returns how many those were."""
    return tx.execute(*_compiled(sqlmodel.delete(model).where(*where))).rowcount


def _columns(model: type[SQLModel]) -> dict[str, str]:
    """The column of each field."""
    return {field: column.name for field, column in inspect(model, raiseerr=True).columns.items()}


def _compiled(statement: ClauseElement) -> tuple[Any, ...]:
    """The SQL text, followed by its parameters."""
    compiled: Any = statement.compile(dialect=sqlite.dialect(), compile_kwargs={"render_postcompile": True})
    return str(compiled), *(compiled.params[name] for name in compiled.positiontup)
