"""round_trip.py TOPIC KEY=VALUE... writes to three partitions, and reads that back in a group."""

import sys
import time

import confluent_kafka as ck

TIMEOUT_SECONDS = 60
PARTITIONS = 3


def main(topic: str, *settings: str) -> None:
    errors: list[ck.KafkaError] = []
    config = dict(s.split("=", 1) for s in settings) | {"error_cb": errors.append}
    producer = ck.Producer(config | {"enable.idempotence": True})
    consumer = ck.Consumer(config | {"group.id": topic, "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])
    for n in range(6 * PARTITIONS):
        producer.produce(topic, str(n), partition=n % PARTITIONS)
        producer.flush(TIMEOUT_SECONDS)
        record = consumer.poll(TIMEOUT_SECONDS)
        if record is None or record.value() != str(n).encode():
            sys.exit(f"wrote {n} and read {record and record.value()}; errors: {errors}")
        consumer.commit(asynchronous=False)
        time.sleep(0.25)  # So the run outlasts a session.
    consumer.close()
    for error in errors:
        print(error)


main(*sys.argv[1:])
