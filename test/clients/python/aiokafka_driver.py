"""The driver of aiokafka."""

import asyncio
import functools
import threading
from collections.abc import Callable, Coroutine
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource
from driver import MAX_BYTES, POLL_SECONDS, Args, record, serve

loop = asyncio.new_event_loop()
threading.Thread(target=loop.run_forever, daemon=True).start()


def blocking(method: Callable[..., Coroutine]) -> Callable[..., Any]:
    """Runs a coroutine on the one loop that aiokafka's objects belong to."""

    @functools.wraps(method)
    def call(*args: Any) -> Any:
        return asyncio.run_coroutine_threadsafe(method(*args), loop).result()

    return call


class Client:
    @blocking
    async def __init__(self, bootstrap: str) -> None:
        self.bootstrap = bootstrap
        self.admin = AIOKafkaAdminClient(bootstrap_servers=bootstrap)
        await self.admin.start()

    @blocking
    async def produce(self, args: Args) -> None:
        transactional = args["transactionalId"] or None
        async with AIOKafkaProducer(
            bootstrap_servers=self.bootstrap,
            compression_type=None if args["codec"] == "none" else args["codec"],
            acks=args["acks"],
            enable_idempotence=args["idempotent"],
            transactional_id=transactional,
            max_request_size=MAX_BYTES,
        ) as producer:
            for batch in args["batches"]:
                if transactional:
                    await producer.begin_transaction()
                sent = [
                    await producer.send(
                        args["topic"], r["value"].encode(), partition=r["partition"]
                    )
                    for r in batch["records"]
                ]
                await asyncio.gather(*sent)
                if batch["abort"]:
                    await producer.abort_transaction()
                elif transactional:
                    await producer.commit_transaction()

    @blocking
    async def brokers(self, _: Args) -> list[str]:
        cluster = await self.admin.describe_cluster()
        return [f"{b['host']}:{b['port']}" for b in cluster["brokers"]]

    @blocking
    async def create(self, args: Args) -> None:
        await self.admin.create_topics([NewTopic(args["topic"], args["partitions"], 3)])

    @blocking
    async def delete(self, args: Args) -> None:
        await self.admin.delete_topics([args["topic"]])

    @blocking
    async def config(self, args: Args) -> str:
        resource = ConfigResource("topic", args["topic"], {args["key"]: None})
        [response] = await self.admin.describe_configs([resource])
        [described] = response.to_object()["resources"]
        return described["config_entries"][0]["config_value"]

    @blocking
    async def groups(self, _: Args) -> list[str]:
        return [group[0] for group in await self.admin.list_consumer_groups()]


class Consumer:
    @blocking
    async def __init__(self, bootstrap: str, args: Args) -> None:
        self.topic = args["topic"]
        committed = args["readCommitted"]
        self.consumer = AIOKafkaConsumer(
            bootstrap_servers=bootstrap,
            group_id=args["group"] or None,
            auto_offset_reset="earliest",
            enable_auto_commit=False,
            fetch_max_wait_ms=args["fetchWaitMs"],
            session_timeout_ms=args["sessionMs"],
            heartbeat_interval_ms=args["heartbeatMs"],
            isolation_level="read_committed" if committed else "read_uncommitted",
        )
        if args["group"]:
            self.consumer.subscribe([self.topic])
        else:
            partitions = range(args["partitions"])
            self.consumer.assign([TopicPartition(self.topic, p) for p in partitions])
        await self.consumer.start()

    @blocking
    async def poll(self, _: Args) -> list[Args]:
        batches = await self.consumer.getmany(timeout_ms=POLL_SECONDS * 1000)
        messages = [message for batch in batches.values() for message in batch]
        return [record(m.partition, m.offset, m.value) for m in messages]

    @blocking
    async def commit(self, _: Args) -> None:
        await self.consumer.commit()

    @blocking
    async def seek(self, args: Args) -> None:
        partition = TopicPartition(self.topic, args["partition"])
        self.consumer.seek(partition, args["offset"])

    @blocking
    async def pause(self, args: Args) -> None:
        change = self.consumer.pause if args["paused"] else self.consumer.resume
        change(TopicPartition(self.topic, args["partition"]))

    @blocking
    async def close(self, _: Args) -> None:
        await self.consumer.stop()


serve(Client, Consumer)
