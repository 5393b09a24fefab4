"""The driver of kafka-python."""

from contextlib import closing

from driver import MAX_BYTES, POLL_SECONDS, TIMEOUT_SECONDS, Args, record, serve
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource


class Client:
    def __init__(self, bootstrap: str) -> None:
        self.bootstrap = bootstrap
        self.admin = KafkaAdminClient(bootstrap_servers=bootstrap)

    def produce(self, args: Args) -> None:
        transactional = args["transactionalId"] or None
        producer = KafkaProducer(
            bootstrap_servers=self.bootstrap,
            compression_type=None if args["codec"] == "none" else args["codec"],
            acks=args["acks"],
            enable_idempotence=args["idempotent"],
            transactional_id=transactional,
            max_request_size=MAX_BYTES,
        )
        with closing(producer):
            if transactional:
                producer.init_transactions()
            for batch in args["batches"]:
                if transactional:
                    producer.begin_transaction()
                sent = [
                    producer.send(
                        args["topic"], r["value"].encode(), partition=r["partition"]
                    )
                    for r in batch["records"]
                ]
                for future in sent:
                    future.get(TIMEOUT_SECONDS)
                if batch["abort"]:
                    producer.abort_transaction()
                elif transactional:
                    producer.commit_transaction()

    def brokers(self, _: Args) -> list[str]:
        brokers = self.admin.describe_cluster()["brokers"]
        return [f"{b['host']}:{b['port']}" for b in brokers]

    def create(self, args: Args) -> None:
        options = {"num_partitions": args["partitions"], "replication_factor": 3}
        self.admin.create_topics({args["topic"]: options})

    def delete(self, args: Args) -> None:
        self.admin.delete_topics([args["topic"]])

    def config(self, args: Args) -> str:
        resource = ConfigResource("topic", args["topic"])
        configs = self.admin.describe_configs([resource], config_filter="all")
        return configs["topic"][args["topic"]][args["key"]]["value"]

    def groups(self, _: Args) -> list[str]:
        return [group["group_id"] for group in self.admin.list_groups()]


class Consumer:
    def __init__(self, bootstrap: str, args: Args) -> None:
        self.topic = args["topic"]
        committed = args["readCommitted"]
        self.consumer = KafkaConsumer(
            bootstrap_servers=bootstrap,
            group_id=args["group"] or None,
            auto_offset_reset="earliest",
            enable_auto_commit=False,
            fetch_max_wait_ms=args["fetchWaitMs"],
            receive_message_max_bytes=4 * MAX_BYTES,
            session_timeout_ms=args["sessionMs"],
            heartbeat_interval_ms=args["heartbeatMs"],
            isolation_level="read_committed" if committed else "read_uncommitted",
        )
        if args["group"]:
            self.consumer.subscribe([self.topic])
            # Metadata that arrives after the first join causes a second one. If
            # that ends between two polls, the client never takes its partitions.
            self.consumer.partitions_for_topic(self.topic)
        else:
            partitions = range(args["partitions"])
            self.consumer.assign([TopicPartition(self.topic, p) for p in partitions])

    def poll(self, _: Args) -> list[Args]:
        batches = self.consumer.poll(int(POLL_SECONDS * 1000)).values()
        return [record(m.partition, m.offset, m.value) for b in batches for m in b]

    def commit(self, _: Args) -> None:
        self.consumer.commit()

    def seek(self, args: Args) -> None:
        partition = TopicPartition(self.topic, args["partition"])
        self.consumer.seek(partition, args["offset"])

    def pause(self, args: Args) -> None:
        change = self.consumer.pause if args["paused"] else self.consumer.resume
        change(TopicPartition(self.topic, args["partition"]))

    def close(self, _: Args) -> None:
        self.consumer.close()


serve(Client, Consumer)
