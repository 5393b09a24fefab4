"""read_to_end.py BOOTSTRAP TOPIC PARTITIONS ROUNDS uses librdkafka's end marks.

Each round writes a record to every partition, flushes, and reads until every
partition has reported its end. It prints how many records were missing then.
"""

import sys

import confluent_kafka as ck

bootstrap, topic = sys.argv[1:3]
partitions, rounds = range(int(sys.argv[3])), int(sys.argv[4])
common = {"bootstrap.servers": bootstrap}
producer = ck.Producer(common)
consumer = ck.Consumer(common | {"group.id": topic, "enable.partition.eof": True})

for written in range(1, rounds + 1):
    for partition in partitions:
        producer.produce(topic, "record", partition=partition)
    producer.flush()
    consumer.assign([ck.TopicPartition(topic, p, written - 1) for p in partitions])
    ends: dict[int, int] = {}
    while len(ends) < len(partitions):
        message = consumer.poll()
        if not message.error():
            continue
        if message.error().code() != ck.KafkaError._PARTITION_EOF:
            raise ck.KafkaException(message.error())
        ends.setdefault(message.partition(), message.offset())
    consumer.unassign()
    print(sum(written - end for end in ends.values()))
consumer.close()
