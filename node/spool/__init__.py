"""The SQLite database: connections, transactions, the schema and its migrations."""
