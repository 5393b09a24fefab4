// The KafkaJS producers of writers.go, which describes the arguments and the output.
'use strict';

const { setTimeout: sleep } = require('node:timers/promises');
const { Kafka, Partitioners, logLevel } = require('kafkajs');

const [topic, partitions, interval, ...writers] = process.argv.slice(2);

// KafkaJS does not batch by itself, so each call carries a record for every partition.
async function write(number, bootstrap) {
  const kafka = new Kafka({ brokers: bootstrap.split(','), logLevel: logLevel.NOTHING });
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  for (let sequence = 0; ; ) {
    const start = performance.now();
    const messages = Array.from({ length: partitions }, (_, partition) => ({ partition, value: `${number} ${sequence++} ${Date.now()}` }));
    const report = (outcome, detail) => messages.forEach(({ value }) => console.log(outcome, value, detail));
    report('sent', '');
    await producer.send({ topic, messages }).then(
      () => report('delivered', Math.round(1000 * (performance.now() - start)).toString()),
      (error) => report('failed', error.name),
    );
    await sleep(partitions * interval * (0.5 + Math.random()));
  }
}

for (const writer of writers) {
  const [number, , bootstrap] = writer.split(' ');
  write(number, bootstrap);
}
