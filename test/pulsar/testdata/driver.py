"""Usage: driver.py URL TOPIC_PREFIX PARTITIONED_TOPIC BUSY_TOPIC. See clients_test.go.

The Python client has no transactions.
"""

import os
import queue
import re
import sys
import threading

import pulsar
from pulsar.schema import Integer, JsonSchema, Record

PATIENCE_SECONDS = 120
url, prefix, partitioned, busy = sys.argv[1:]
client = pulsar.Client(
    url,
    operation_timeout_seconds=PATIENCE_SECONDS,
    logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Warn),
)


class Order(Record):
    id = Integer()


def new_producer(topic: str, **options: object) -> pulsar.Producer:
    return client.create_producer(topic, send_timeout_millis=0, **options)


def subscribe(topic: object, name: str = "s", **options: object) -> pulsar.Consumer:
    return client.subscribe(topic, name, initial_position=pulsar.InitialPosition.Earliest, **options)


def publish(producer: pulsar.Producer, numbers: range) -> None:
    results = queue.Queue()
    for n in numbers:
        producer.send_async(bytes(100), lambda result, _: results.put(result), partition_key=str(n))
    for _ in numbers:
        result = results.get(timeout=PATIENCE_SECONDS)
        assert result == pulsar.Result.Ok, result


def next_message(consumer: pulsar.Consumer) -> pulsar.Message:
    message = consumer.receive(PATIENCE_SECONDS * 1000)
    consumer.acknowledge(message)
    return message


def receive(consumer: pulsar.Consumer, numbers: range) -> None:
    missing = set(numbers)
    while missing:
        missing.discard(int(next_message(consumer).partition_key()))


def subscriptions() -> None:
    publish(new_producer(partitioned, batching_enabled=True, batching_type=pulsar.BatchingType.KeyBased), range(100))
    for name in ("Exclusive", "Shared", "Failover", "KeyShared"):
        consumer = subscribe(partitioned, name, consumer_type=getattr(pulsar.ConsumerType, name))
        receive(consumer, range(100))
        consumer.close()
    reader = client.create_reader(partitioned, pulsar.MessageId.earliest)
    assert len({reader.read_next(PATIENCE_SECONDS * 1000).partition_key() for _ in range(100)}) == 100
    reader.close()


def pattern() -> None:
    publish(new_producer(f"{prefix}-pattern-a"), range(5))
    publish(new_producer(f"{prefix}-pattern-b"), range(5, 10))
    receive(subscribe(re.compile(f"persistent://public/default/{prefix}-pattern-.*")), range(10))


def schema() -> None:
    new_producer(f"{prefix}-schema", schema=JsonSchema(Order)).send(Order(id=7))
    assert next_message(subscribe(f"{prefix}-schema", schema=JsonSchema(Order))).value().id == 7


def chunking() -> None:
    payload = os.urandom(12 << 20)
    consumer = subscribe(f"{prefix}-chunks")
    new_producer(f"{prefix}-chunks", chunking_enabled=True).send(payload)
    assert next_message(consumer).data() == payload


def keep_busy() -> None:
    reading = threading.Thread(target=sys.stdin.read, daemon=True)
    reading.start()
    consumer = subscribe(busy)
    producer = new_producer(busy, batching_enabled=True, access_mode=pulsar.ProducerAccessMode.Exclusive)
    sent = 0
    while reading.is_alive():
        publish(producer, range(sent, sent + 20))
        receive(consumer, range(sent, sent + 20))
        sent += 20
        print("round trip")
    print(f"sent {sent} in all")


for scenario in (subscriptions, pattern, schema, chunking, keep_busy):
    scenario()
client.close()
