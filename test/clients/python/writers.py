"""The librdkafka producers of writers.go, which describes arguments and output."""

import itertools
import os
import random
import sys
import threading
import time

import confluent_kafka as ck

MODES = {
    "idempotent": {"enable.idempotence": True},
    "acks=all": {},
    "acks=0": {"acks": 0},
}


def report(line: str) -> None:
    """One system call for a line keeps the threads' lines apart."""
    os.write(sys.stdout.fileno(), f"{line}\n".encode())


def delivered(error: ck.KafkaError | None, message: ck.Message) -> None:
    value = message.value().decode()
    if error:
        report(f"failed {value} {error.name()}")
    else:
        report(f"delivered {value} {round(1e6 * (message.latency() or 0))}")


def write(number: str, mode: str, bootstrap: str) -> None:
    topic, partitions, interval = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]) / 1000
    config = {"bootstrap.servers": bootstrap, "on_delivery": delivered}
    producer = ck.Producer(config | MODES[mode])
    for sequence in itertools.count():
        value = f"{number} {sequence} {time.time_ns() // 1_000_000}"
        report(f"sent {value}")
        try:
            producer.produce(topic, value, partition=sequence % partitions)
        except ck.KafkaException as refusal:
            report(f"failed {value} {refusal.args[0].name()}")
        # A record's latency runs until its report is served, so the pause serves them.
        due = time.monotonic() + interval * random.uniform(0.5, 1.5)
        while (left := due - time.monotonic()) > 0:
            producer.poll(left + 0.001)


for writer in sys.argv[4:]:
    threading.Thread(target=write, args=writer.split()).start()
