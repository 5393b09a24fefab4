"""Usage: puppet.py URL TOPIC PART [CA_FILE OAUTH2_ISSUER]. See puppet_test.go."""

import json
import sys

import pulsar

PATIENCE_SECONDS = 120
MODES = {
    "named": pulsar.ProducerAccessMode.Shared,
    "exclusive": pulsar.ProducerAccessMode.Exclusive,
    "standby": pulsar.ProducerAccessMode.WaitForExclusive,
}

url, topic, part, *login = sys.argv[1:]
options = {}
if login:
    oauth2 = {"issuer_url": login[1], "client_id": "alice", "client_secret": "wonderland"}
    options = {"tls_trust_certs_file_path": login[0], "authentication": pulsar.AuthenticationOauth2(json.dumps(oauth2))}
client = pulsar.Client(
    url,
    operation_timeout_seconds=PATIENCE_SECONDS,
    logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Warn),
    **options,
)

if part == "consumer":
    consumer = client.subscribe(topic, "s", consumer_type=pulsar.ConsumerType.Shared, consumer_name="c")
    print("> ready")
    while True:
        consumer.receive()
        print("> received")

producer = client.create_producer(topic, producer_name="p", access_mode=MODES[part], send_timeout_millis=0)
print("> ready")
for _ in sys.stdin:
    producer.send(bytes(1))
    print("> sent")
client.close()
