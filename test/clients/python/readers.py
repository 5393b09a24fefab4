"""The librdkafka consumers of readers.go, which describes arguments and output."""

import itertools
import os
import sys
import threading
import time

import confluent_kafka as ck


def read(number: str, group: str, bootstrap: str) -> None:
    topic, partitions, commit_every = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    consumer = ck.Consumer(
        {
            "bootstrap.servers": bootstrap,
            "group.id": group,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
        }
    )
    consumer.assign([ck.TopicPartition(topic, p) for p in range(partitions)])
    for count in itertools.count(1):
        message = consumer.poll()
        if message.error():
            raise ck.KafkaException(message.error())
        if count % commit_every == 0:
            consumer.commit(asynchronous=False)
        _, sequence, millis = message.value().decode().split()
        micros = time.time_ns() // 1000 - 1000 * int(millis)
        line = f"delivered {number} {sequence} {millis} {micros}\n"
        os.write(sys.stdout.fileno(), line.encode())


for reader in sys.argv[4:]:
    threading.Thread(target=read, args=reader.split()).start()
