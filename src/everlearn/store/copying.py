"""Making one model's tables equal to another's, by writing only the rows that differ."""

from sqlite3 import Connection

from everlearn.store.schema import TABLES


def mirror(source: Connection, target: Connection) -> None:
    for table in TABLES:
        columns = [column[1] for column in source.execute(f"PRAGMA table_info({table})")]
        # Large values are compared by their checksums.
        compared = ", ".join(name for name in columns if name != "data")
        listing = f"SELECT rowid, {compared} FROM {table}"
        wanted, present = set(source.execute(listing)), set(target.execute(listing))
        target.executemany(
            f"DELETE FROM {table} WHERE rowid = ?", [row[:1] for row in present - wanted]
        )
        whole = f"SELECT rowid, * FROM {table} WHERE rowid = ?"
        missing = sorted(row[:1] for row in wanted - present)
        target.executemany(
            f"INSERT INTO {table} (rowid, {', '.join(columns)}) VALUES (?{', ?' * len(columns)})",
            (source.execute(whole, rowid).fetchone() for rowid in missing),
        )
