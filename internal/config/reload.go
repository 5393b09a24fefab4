package config

import (
	"reflect"
	"slices"
)

// SameService reports whether clients connected under one endpoint's settings
// can stay under the other's. A setting that this file does not name concerns
// them all.
func SameService(current, next Endpoint) bool {
	// With no seed in common, the new ones may well be another cluster's.
	sameCluster := slices.ContainsFunc(next.Seeds(), func(seed string) bool { return slices.Contains(current.Seeds(), seed) })
	return sameCluster && keepsRedirects(current.Reach(), next.Reach()) && reflect.DeepEqual(current.lasting(), next.lasting())
}

// keepsRedirects allows for entries of --dial-map that are added, as for a new broker.
func keepsRedirects(current, next *Dialing) bool {
	return !slices.ContainsFunc(current.DialMap, func(r Redirect) bool { return !slices.Contains(next.DialMap, r) })
}

// Seeds implements Endpoint.
func (k *Kafka) Seeds() []string { return k.Brokers.Strings() }

// Seeds implements Endpoint.
func (p *Pulsar) Seeds() []string { return p.Brokers.Strings(p.BrokerTLS) }

func (k *Kafka) lasting() any {
	c := *k
	c.Brokers, c.ClientConfig, c.Listener, c.Dialing = nil, "", k.Listener.lasting(), k.Dialing.lasting()
	if len(k.Instances) > 0 && k.TLSClientCA != "" {
		// The service shows this certificate to the other instances.
		c.TLSCert, c.TLSKey = k.TLSCert, k.TLSKey
	}
	return c
}

func (p *Pulsar) lasting() any {
	c := *p
	c.Brokers, c.Listener, c.Dialing = nil, p.Listener.lasting(), p.Dialing.lasting()
	return c
}

// lasting keeps whether there is TLS and whose certificates are trusted, since
// a change to either may be meant to shut out clients that are connected.
func (l *Listener) lasting() Listener {
	c := *l
	c.Admission, c.Rules, c.AllowSharedIdentity, c.TLSKey = Admission{}, nil, false, ""
	c.Watching = Watching{}
	if c.TLSCert != "" {
		c.TLSCert = "any"
	}
	return c
}

// lasting leaves out the files of TLS. Whether a new certificate is still for
// the same subject shows only once it is loaded, so package server checks that.
func (d *Dialing) lasting() Dialing {
	c := *d
	c.DialMap = nil
	c.BrokerTLSCA, c.BrokerTLSCert, c.BrokerTLSKey, c.fromClient.stores = "", "", "", keyFiles{}
	return c
}
