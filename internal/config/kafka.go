package config

import (
	"errors"
	"math"
	"time"
)

// KafkaCluster says where a Kafka cluster is and how to get in.
type KafkaCluster struct {
	Brokers Addresses `placeholder:"HOST:PORT,..." help:"Any of the cluster's brokers. Culvert finds the others."`

	KafkaAccess `embed:""`
}

// KafkaAccess says how to get into a Kafka cluster.
type KafkaAccess struct {
	ClientConfig Path `placeholder:"FILE" help:"A Java client.properties or a kcat configuration to take brokers, TLS and a login from."`

	Dialing `embed:"" group:"Reaching brokers"`
	SASL    `embed:"" group:"Logging in for clients"`
}

// Check completes the settings and validates them.
func (c *KafkaCluster) Check() error {
	if c.ClientConfig != "" {
		if err := c.readClientConfig(); err != nil {
			return err
		}
	}
	if len(c.Brokers) == 0 {
		return problem("brokers", "it is required; name at least one broker, as in kafka-1:9092")
	}
	return errors.Join(c.checkSASL(c.Brokers), c.Dialing.Check())
}

// Kafka holds the settings of one Kafka listener.
type Kafka struct {
	KafkaCluster `embed:""`
	Listener     `embed:"" group:"Accepting clients" set:"listen=127.0.0.1:9092"`
	PerBroker    `embed:"" group:"An address for each broker"`
	SCRAM        `embed:"" group:"Clients that log in by SCRAM"`
	Scaling      `embed:"" group:"Racks and instances"`

	ClusterID     string        `name:"cluster-id" placeholder:"ID" help:"Serve only the cluster with this id. Without it, Culvert follows when another cluster has replaced all brokers."`
	ReadOnly      bool          `help:"Refuse requests that write records or change the cluster. Consumer groups still work."`
	MaxFrame      Size          `default:"100MiB" help:"Largest request accepted."`
	BrokerTimeout time.Duration `default:"3s" help:"How long a broker may take to answer a probe before it counts as down. Work that any broker can take then avoids it."`
}

// Protocol implements Endpoint.
func (*Kafka) Protocol() string { return "kafka" }

// Check implements Endpoint.
func (k *Kafka) Check() error {
	err := errors.Join(k.KafkaCluster.Check(), k.checkListener(k.Protocol()), k.checkSCRAM(), k.checkScaling(), k.checkPerBroker(), k.checkBounds(),
		k.checkRequests(adaptToKafka, checkKafkaRule))
	if k.SASLMechanism != "" {
		err = errors.Join(err, k.guardIdentity("sasl-mechanism"))
	} else if setting := k.identity(); setting != "" {
		err = errors.Join(err, k.guardIdentity(setting))
	}
	return err
}

func (k *Kafka) checkBounds() error {
	switch {
	case k.MaxFrame < 1<<10 || k.MaxFrame > math.MaxInt32:
		return problem("max-frame", "%s is out of range; give at least 1KiB and less than 2GiB", k.MaxFrame)
	case k.BrokerTimeout == 0:
		return problem("broker-timeout", "it cannot be zero; give a duration such as 3s")
	}
	return nil
}
