"""The tables behind /api/v1 and `import`. The secrets themselves are in a file, never in the spool."""

from sqlmodel import Field, SQLModel


class NonceRow(SQLModel, table=True):
    """A nonce that has been used, kept until its request's timestamp would be refused anyway."""

    __tablename__ = "nonces"
    agent: str = Field(primary_key=True)
    digest: bytes = Field(primary_key=True)  # of the nonce, which may be any text
    drop_at: float


class SecretUseRow(SQLModel, table=True):
    __tablename__ = "secret_uses"
    fingerprint: str = Field(primary_key=True)  # a hash of the agent's name and one of its secrets
    used_at: float


class ImportedRow(SQLModel, table=True):
    """What an import has brought, so that a second one does not bring back what has been removed since."""

    __tablename__ = "imported"
    kind: str = Field(primary_key=True)  # agent or secret
    name: str = Field(primary_key=True)  # the agent's name, or the secret's fingerprint
