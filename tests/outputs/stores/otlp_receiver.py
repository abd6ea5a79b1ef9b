#!/usr/bin/env python3
"""A strict OTLP/HTTP receiver, which decodes with the published schema.

Usage: otlp_receiver.py PORT DIRECTORY

It appends each record to DIRECTORY/records as JSON, and what is wrong with a request to DIRECTORY/faults.
DIRECTORY/answer, if it exists, has the status to answer with, and how many records to reject.
"""

import gzip
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)

CONTENT_TYPE = "application/x-protobuf"
DIRECTORY = Path(sys.argv[2])
LOCK = threading.Lock()


def append(name: str, lines: list[str]) -> None:
    with LOCK, (DIRECTORY / name).open("a") as file:
        file.write("".join(line + "\n" for line in lines))


def decode(body: bytes) -> list[str]:
    request = ExportLogsServiceRequest.FromString(body)
    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size, "fields that the schema lacks"
    assert request.resource_logs, "an empty request"
    records = []
    for of_resource in request.resource_logs:
        assert of_resource.scope_logs, "an empty resource"
        for of_scope in of_resource.scope_logs:
            assert of_scope.log_records, "an empty scope"
            for record in of_scope.log_records:
                for attributes in (record.attributes, of_resource.resource.attributes):
                    assert len({pair.key for pair in attributes}) == len(attributes), "a repeated key"
                around = {"resource": MessageToDict(of_resource.resource), "scope": of_scope.scope.name}
                records.append(json.dumps(MessageToDict(record) | around))
    return records


class Receiver(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        try:
            status, answer = self.export()
        except Exception as error:
            append("faults", [repr(error)])
            raise
        self.send_response(status)
        self.send_header("Content-Type", CONTENT_TYPE)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def export(self) -> tuple[int, bytes]:
        assert (self.path, self.headers["Content-Type"]) == ("/v1/logs", CONTENT_TYPE)
        body = self.rfile.read(int(self.headers["Content-Length"]))
        records = decode(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        wish = DIRECTORY / "answer"
        status, rejected = map(int, wish.read_text().split()) if wish.exists() else (200, 0)
        append("requests", [str(status)])
        if status != 200:
            return status, Status(code=3, message=f"refused with {status}").SerializeToString()
        append("records", records[rejected:])
        response = ExportLogsServiceResponse()
        if rejected:
            response.partial_success.rejected_log_records = rejected
            response.partial_success.error_message = "they are too old"
        return status, response.SerializeToString()


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Receiver).serve_forever()
