#!/usr/bin/python3
"""A handler that inserts access log lines, in the combined format, into PostgreSQL.

    ringlog-pipe --window 200 -- access-to-postgres.py "dbname=web"

    CREATE TABLE access (at timestamptz, client text, request text, status int,
                         bytes bigint, referer text, agent text, unparsed text);

It commits the lines that have arrived, and only then answers `1` for each. If it cannot connect, it exits:
the pool then shows the reason in its status, keeps the lines, and starts it again.
"""

import os
import re
import sys
from collections.abc import Iterator

import psycopg2
from psycopg2.extras import execute_values

QUOTED = r'"([^"\\]*(?:\\.[^"\\]*)*)"'
COMBINED = re.compile(
    rf"(\S+) \S+ .+? \[(\d\d/\w{{3}}/\d{{4}}:[\d:]{{8}} [+-]\d{{4}})\] {QUOTED} (\d{{3}}) (?:(\d{{1,18}})|-) {QUOTED} {QUOTED} ?(.+)?",
    re.ASCII,
)
INSERT = "INSERT INTO access (client, at, request, status, bytes, referer, agent, unparsed) VALUES %s"
VALUES = "(%s, to_timestamp(%s, 'DD/Mon/YYYY:HH24:MI:SS TZHTZM'), %s, %s, %s, %s, %s, %s)"


def row(line: bytes) -> tuple[str | None, ...]:
    # PostgreSQL's text takes neither NUL nor broken UTF-8.
    text = line.decode(errors="backslashreplace").replace("\0", "\\x00")
    fields = COMBINED.match(text)
    return fields.groups() if fields else (None,) * 7 + (text,)


def batches() -> Iterator[list[bytes]]:
    unfinished = b""
    while chunk := os.read(0, 1 << 16):
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        yield lines


def main(database: str) -> None:
    connection = None
    for lines in batches():
        while lines:
            is_new = connection is None
            try:
                connection = connection or psycopg2.connect(database, client_encoding="UTF8")
                with connection, connection.cursor() as cursor:
                    execute_values(cursor, INSERT, [row(line) for line in lines], VALUES, page_size=len(lines))
                break
            except psycopg2.Error as error:
                if is_new or not (connection and connection.closed):
                    sys.exit(" ".join(str(error).split()))
                connection = None
        os.write(1, b"1" * len(lines))


if __name__ == "__main__":
    main(sys.argv[1])
