// The driver of KafkaJS, served over HTTP in the form that remote.go describes.
'use strict';

const http = require('node:http');
const { json } = require('node:stream/consumers');
const { setTimeout: sleep } = require('node:timers/promises');
const { CompressionTypes, ConfigResourceTypes, Kafka, Partitioners, logLevel } = require('kafkajs');

const POLL_MS = 100;
const [port, bootstrap] = process.argv.slice(2);
const kafka = new Kafka({ brokers: bootstrap.split(','), logLevel: logLevel.WARN, connectionTimeout: 30000 });
const admin = kafka.admin();
const consumers = new Map();

const client = {
  async produce({ topic, codec, acks, idempotent, transactionalId, batches }) {
    const producer = kafka.producer({
      idempotent,
      transactionalId: transactionalId || undefined,
      createPartitioner: Partitioners.DefaultPartitioner,
    });
    const compression = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }[codec];
    await producer.connect();
    for (const { records, abort } of batches) {
      const sender = transactionalId ? await producer.transaction() : producer;
      await sender.send({ topic, acks, compression, messages: records });
      if (transactionalId) await (abort ? sender.abort() : sender.commit());
    }
    await producer.disconnect();
  },
  async consume(args) {
    const consumer = new Consumer(args);
    consumers.set(args.consumer, consumer);
    await consumer.start();
  },
  async brokers() {
    const { brokers } = await admin.describeCluster();
    return brokers.map((broker) => `${broker.host}:${broker.port}`);
  },
  create: ({ topic, partitions }) =>
    admin.createTopics({ waitForLeaders: false, timeout: 30000, topics: [{ topic, numPartitions: partitions, replicationFactor: 3 }] }),
  delete: ({ topic }) => admin.deleteTopics({ topics: [topic], timeout: 30000 }),
  async config({ topic, key }) {
    const resource = { type: ConfigResourceTypes.TOPIC, name: topic, configNames: [key] };
    const { resources } = await admin.describeConfigs({ resources: [resource] });
    return resources[0].configEntries[0].configValue;
  },
  groups: async () => (await admin.listGroups()).groups.map((group) => group.groupId),
};

// KafkaJS consumes only in groups, so a consumer without one has its own.
class Consumer {
  records = [];
  positions = new Map();

  constructor({ topic, group, readCommitted, fetchWaitMs, sessionMs, heartbeatMs }) {
    this.topic = topic;
    this.consumer = kafka.consumer({
      groupId: group || topic,
      readUncommitted: !readCommitted,
      maxWaitTimeInMs: fetchWaitMs,
      sessionTimeout: sessionMs,
      heartbeatInterval: heartbeatMs,
    });
    this.consumer.on(this.consumer.events.CRASH, ({ payload }) => {
      if (!payload.restart) this.crash = payload.error;
    });
  }

  async start() {
    await this.consumer.subscribe({ topics: [this.topic], fromBeginning: true });
    await this.consumer.run({
      autoCommit: false,
      eachMessage: async ({ partition, message }) => {
        this.records.push({ partition, offset: Number(message.offset), value: message.value.toString() });
      },
    });
  }

  async poll() {
    if (this.records.length === 0) await sleep(POLL_MS);
    if (this.crash) throw this.crash;
    for (const { partition, offset } of this.records) this.positions.set(partition, String(offset + 1));
    return this.records.splice(0);
  }

  async commit() {
    await this.consumer.commitOffsets([...this.positions].map(([partition, offset]) => ({ topic: this.topic, partition, offset })));
    this.positions.clear();
  }

  seek({ partition, offset }) {
    this.consumer.seek({ topic: this.topic, partition, offset: String(offset) });
  }

  pause({ partition, paused }) {
    this.consumer[paused ? 'pause' : 'resume']([{ topic: this.topic, partitions: [partition] }]);
  }

  close() {
    return this.consumer.disconnect();
  }
}

async function handle(request, response) {
  try {
    const method = request.url.slice(1);
    const args = await json(request);
    const target = method in client ? client : consumers.get(args.consumer);
    response.end(JSON.stringify((await target[method](args)) ?? null));
  } catch (error) {
    response.writeHead(500).end(error.stack);
  }
}

admin.connect().then(() => http.createServer(handle).listen(Number(port), '127.0.0.1'));
