"""The driver of pykafka, which has one connection to each broker."""

from driver import MAX_BYTES, POLL_SECONDS, TIMEOUT_SECONDS, Args, record, serve
from pykafka import KafkaClient, Topic
from pykafka.common import CompressionType, OffsetType


def open_topic(bootstrap: str, args: Args) -> Topic:
    # The name keeps the client alive, since its topics refer to it only weakly.
    client = KafkaClient(bootstrap, broker_version="1.0.0")
    return client.topics[args["topic"]]


class Client:
    def __init__(self, bootstrap: str) -> None:
        self.bootstrap = bootstrap

    def produce(self, args: Args) -> None:
        topic = open_topic(self.bootstrap, args)
        with topic.get_producer(
            compression=getattr(CompressionType, args["codec"].upper()),
            required_acks=args["acks"],
            partitioner=lambda _, key: topic.partitions[int(key)],
            max_request_size=MAX_BYTES,
            linger_ms=50,
            delivery_reports=True,
        ) as producer:
            for batch in args["batches"]:
                for r in batch["records"]:
                    producer.produce(r["value"].encode(), b"%d" % r["partition"])
                for _ in batch["records"]:
                    _, error = producer.get_delivery_report(timeout=TIMEOUT_SECONDS)
                    if error:
                        raise error

    def brokers(self, _: Args) -> list[str]:
        brokers = KafkaClient(self.bootstrap).brokers.values()
        return [f"{b.host.decode()}:{b.port}" for b in brokers]


class Consumer:
    def __init__(self, bootstrap: str, args: Args) -> None:
        topic = open_topic(bootstrap, args)
        options = {
            "auto_offset_reset": OffsetType.EARLIEST,
            "consumer_timeout_ms": POLL_SECONDS * 1000,
            "fetch_message_max_bytes": MAX_BYTES,
            "fetch_wait_max_ms": args["fetchWaitMs"],
        }
        if args["group"]:
            self.consumer = topic.get_balanced_consumer(
                args["group"].encode(),
                managed=True,
                heartbeat_interval_ms=args["heartbeatMs"],
                **options,
            )
        else:
            self.consumer = topic.get_simple_consumer(**options)

    def poll(self, _: Args) -> list[Args]:
        messages = iter(self.consumer.consume, None)
        return [record(m.partition_id, m.offset, m.value) for m in messages]

    def commit(self, _: Args) -> None:
        self.consumer.commit_offsets()

    def seek(self, args: Args) -> None:
        # pykafka takes the offset of the last record read.
        partition = self.consumer.partitions[args["partition"]]
        self.consumer.reset_offsets([(partition, args["offset"] - 1)])

    def close(self, _: Args) -> None:
        self.consumer.stop()


serve(Client, Consumer)
