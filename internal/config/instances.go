package config

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"culvert/internal/kafka/view"
	"culvert/internal/transport"
)

// Scaling holds the settings that shape the cluster that Kafka clients see.
type Scaling struct {
	BrokerIDs      string     `name:"broker-ids" default:"auto" enum:"auto,real,one" help:"Which brokers clients see at the one address: the real ones, just one, or with auto the real ones for each client library that is known to cope."`
	VirtualBrokers *int       `placeholder:"N" help:"Show so many ids of Culvert's own in place of the real ones. A library that cannot cope with several gets one."`
	Instances      []Instance `placeholder:"ID=HOST:PORT[/RACK]" help:"Every instance of Culvert, where each has its own address. Give them all the same list."`
	InstanceID     *int       `name:"instance-id" placeholder:"ID" help:"Which of the instances this one is."`
	Rack           string     `placeholder:"NAME" help:"Culvert's own rack, by default the one in its instance's entry. Fetches go to a replica in it where the cluster allows. Without it, each consumer's client.rack counts."`
}

// Instance is one item of --instances.
type Instance struct{ view.Instance }

// UnmarshalText validates the item.
func (i *Instance) UnmarshalText(text []byte) error {
	idText, rest, _ := strings.Cut(string(text), "=")
	addressText, rack, _ := strings.Cut(rest, "/")
	id, err := strconv.ParseUint(strings.TrimSpace(idText), 10, 31)
	if err != nil || strings.TrimSpace(addressText) == "" {
		return fmt.Errorf("%q is not ID=HOST:PORT[/RACK]; write it like 1=culvert-a:9092/zone-a", text)
	}
	var address Address
	err = address.UnmarshalText([]byte(addressText))
	i.Instance = view.Instance{ID: int32(id), Address: string(address), Rack: strings.TrimSpace(rack)}
	return err
}

// checkScaling also takes this instance's address and rack from the list.
func (k *Kafka) checkScaling() error {
	switch options := k.viewOptions(); {
	case k.VirtualBrokers != nil && (*k.VirtualBrokers < 1 || *k.VirtualBrokers > view.MaxBrokers):
		return problem("virtual-brokers", "%d is out of range; give 1 to %d", *k.VirtualBrokers, view.MaxBrokers)
	case options.IDs == view.Real && (options.Brokers > 0 || len(k.Instances) > 0), options.IDs == view.One && max(options.Brokers, len(k.Instances)) > 1:
		return problem("broker-ids", "%s contradicts --virtual-brokers or --instances; leave one of them out", k.BrokerIDs)
	case len(k.Instances) == 0 && k.InstanceID == nil:
		return nil
	case k.InstanceID == nil:
		return problem("instances", "each instance must know which one it is; add --instance-id")
	}
	i := slices.IndexFunc(k.Instances, func(instance Instance) bool { return int(instance.ID) == *k.InstanceID })
	if i < 0 {
		return problem("instance-id", "%d is not an id in --instances; add it there", *k.InstanceID)
	}
	k.Advertise, k.Rack = cmp.Or(k.Advertise, Address(k.Instances[i].Address)), cmp.Or(k.Rack, k.Instances[i].Rack)
	if err := k.viewOptions().Check(); err != nil {
		return problem("instances", "%w", err)
	}
	return nil
}

func (k *Kafka) viewOptions() view.Options {
	options := view.Options{Advertise: string(k.Advertise), IDs: view.IDs(k.BrokerIDs), Names: k.NamePerBroker, Ports: k.PortPerBroker}
	if k.VirtualBrokers != nil {
		options.Brokers = *k.VirtualBrokers
	}
	for _, instance := range k.Instances {
		options.Instances = append(options.Instances, instance.Instance)
	}
	if k.InstanceID != nil {
		options.InstanceID = int32(*k.InstanceID)
	}
	return options
}

// ViewOptions maps settings that have passed Check.
func (k *Kafka) ViewOptions(log *slog.Logger) (view.Options, error) {
	options, peers := k.viewOptions(), new(transport.Dialer)
	if k.TLSCert != "" && len(k.Instances) > 0 {
		keys, err := k.Listener.keyFiles().keyring(log)
		if err != nil {
			return options, err
		}
		// A peer is only asked whether it answers, so it need not prove who it is.
		peers.TLS = &transport.BrokerTLS{Keys: keys, Insecure: true}
	}
	options.DialPeer = peers.Dial
	return options, nil
}
