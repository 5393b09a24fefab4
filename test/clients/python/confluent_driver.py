"""The driver of confluent-kafka, which wraps librdkafka."""

import confluent_kafka as ck
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic
from driver import MAX_BYTES, POLL_SECONDS, TIMEOUT_SECONDS, Args, record, serve


class Client:
    def __init__(self, bootstrap: str) -> None:
        self.common = {"bootstrap.servers": bootstrap}
        self.admin = AdminClient(self.common)

    def produce(self, args: Args) -> None:
        outcomes = []
        config = self.common | {
            "compression.codec": args["codec"],
            "acks": args["acks"],
            "enable.idempotence": args["idempotent"],
            "message.max.bytes": MAX_BYTES,
            "on_delivery": lambda error, _: outcomes.append(error),
        }
        if transactional := args["transactionalId"]:
            config["transactional.id"] = transactional
        producer = ck.Producer(config)
        if transactional:
            producer.init_transactions(TIMEOUT_SECONDS)
        for batch in args["batches"]:
            if transactional:
                producer.begin_transaction()
            for r in batch["records"]:
                producer.produce(args["topic"], r["value"], partition=r["partition"])
            if producer.flush(TIMEOUT_SECONDS) or any(outcomes):
                raise RuntimeError(f"not delivered: {set(map(str, outcomes))}")
            if batch["abort"]:
                producer.abort_transaction(TIMEOUT_SECONDS)
            elif transactional:
                producer.commit_transaction(TIMEOUT_SECONDS)

    def brokers(self, _: Args) -> list[str]:
        brokers = self.admin.list_topics(timeout=TIMEOUT_SECONDS).brokers
        return [f"{b.host}:{b.port}" for b in brokers.values()]

    def create(self, args: Args) -> None:
        topic = NewTopic(args["topic"], args["partitions"], 3)
        self.admin.create_topics([topic])[args["topic"]].result()

    def delete(self, args: Args) -> None:
        self.admin.delete_topics([args["topic"]])[args["topic"]].result()

    def config(self, args: Args) -> str:
        resource = ConfigResource("topic", args["topic"])
        configs = self.admin.describe_configs([resource])[resource].result()
        return configs[args["key"]].value

    def groups(self, _: Args) -> list[str]:
        listing = self.admin.list_consumer_groups().result()
        if listing.errors:
            raise RuntimeError(listing.errors)
        return [group.group_id for group in listing.valid]


class Consumer:
    def __init__(self, bootstrap: str, args: Args) -> None:
        self.topic = args["topic"]
        committed = args["readCommitted"]
        config = {
            "bootstrap.servers": bootstrap,
            "group.id": args["group"] or self.topic,
            "group.protocol": args["protocol"],
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "client.rack": args["rack"],
            "fetch.wait.max.ms": args["fetchWaitMs"],
            "isolation.level": "read_committed" if committed else "read_uncommitted",
        }
        if args["protocol"] == "classic":
            config["session.timeout.ms"] = args["sessionMs"]
            config["heartbeat.interval.ms"] = args["heartbeatMs"]
        self.consumer = ck.Consumer(config)
        if args["group"]:
            self.consumer.subscribe([self.topic])
        else:
            partitions = range(args["partitions"])
            self.consumer.assign([self.at(p, ck.OFFSET_BEGINNING) for p in partitions])

    def at(self, partition: int, offset: int = ck.OFFSET_INVALID) -> ck.TopicPartition:
        return ck.TopicPartition(self.topic, partition, offset)

    def poll(self, _: Args) -> list[Args]:
        messages = self.consumer.consume(1000, POLL_SECONDS)
        for message in messages:
            if message.error():
                raise ck.KafkaException(message.error())
        return [record(m.partition(), m.offset(), m.value()) for m in messages]

    def commit(self, _: Args) -> None:
        self.consumer.commit(asynchronous=False)

    def seek(self, args: Args) -> None:
        self.consumer.seek(self.at(args["partition"], args["offset"]))

    def pause(self, args: Args) -> None:
        change = self.consumer.pause if args["paused"] else self.consumer.resume
        change([self.at(args["partition"])])

    def close(self, _: Args) -> None:
        self.consumer.close()


serve(Client, Consumer)
