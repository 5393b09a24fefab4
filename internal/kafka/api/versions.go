package api

import (
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
)

// These are not Routed, so they have no Plan.
var (
	apiVersions = register(Descriptor{
		Key: kmsg.ApiVersions.Int16(), Max: 5, Service: Greeting, Route: Proxy, ReadOnly: allowed, Repeatable: never,
		Note: "Lists what Culvert and every broker have in common.",
	})
	_ = register(Descriptor{Key: kmsg.SASLHandshake.Int16(), Max: 1, Service: Login, Route: Proxy, Barrier: true, ReadOnly: allowed, Repeatable: never})
	_ = register(Descriptor{Key: kmsg.SASLAuthenticate.Int16(), Max: 2, Service: Login, Route: Proxy, Barrier: true, ReadOnly: allowed, Repeatable: never})
	_ = register(Descriptor{
		Key: kmsg.Fetch.Int16(), Max: 18, Service: Fetching, Scanned: true, Route: Leader, Down: noLeader, ReadOnly: allowed, Repeatable: always, Split: "partition",
		Note: "Answered once any leader has records. Culvert holds the client's fetch session, and one of its own with each leader. It follows preferred replicas itself.",
	})
)

// Versions answers ApiVersions. A version that Culvert cannot read is refused in
// version 0 (KIP-511), so encode the response in the version that it has.
func Versions(req *kmsg.ApiVersionsRequest, view View, cluster *topology.Snapshot) *kmsg.ApiVersionsResponse {
	resp := kmsg.NewPtrApiVersionsResponse()
	if req.Version < 0 || req.Version > apiVersions.Max {
		resp.ErrorCode = kerr.UnsupportedVersion.Code
		resp.ApiKeys = []kmsg.ApiVersionsResponseApiKey{{ApiKey: apiVersions.Key, MaxVersion: apiVersions.Max}}
		return resp
	}
	resp.Version = req.Version
	identified := req.Version >= 5 && req.ClusterID != nil
	switch {
	case req.Version >= 3 && !(wire.Software{Name: req.ClientSoftwareName, Version: req.ClientSoftwareVersion}).WellFormed(),
		req.Version >= 5 && identified != (req.NodeID != -1):
		resp.ErrorCode = kerr.InvalidRequest.Code
	case identified && (cluster.ClusterID != "" && *req.ClusterID != cluster.ClusterID || !view.Serves(req.NodeID)):
		resp.ErrorCode = kerr.RebootstrapRequired.Code
	default:
		brokers := cluster.Versions()
		shared := sharedBy(brokers)
		resp.ApiKeys = make([]kmsg.ApiVersionsResponseApiKey, 0, len(descriptors))
		for key, d := range descriptors {
			if versions, ok := d.common(shared[key], view); ok {
				if d.Service == Greeting {
					// franz-go greets its next connection in the newest version that is
					// listed, and in an older one could not say which broker it means.
					versions.MaxVersion = max(versions.MaxVersion, req.Version)
				}
				resp.ApiKeys = append(resp.ApiKeys, versions)
			}
		}
		addFeatures(resp, brokers)
	}
	return resp
}

// OfferedIn reports whether a client with this view may use the API.
func (d *Descriptor) OfferedIn(view View) bool { return !d.Physical || view.Real() }

// versionRange is empty if oldest lies above newest.
type versionRange struct{ oldest, newest int16 }

// sharedBy returns the versions that all the brokers offer, by key.
func sharedBy(brokers []*kmsg.ApiVersionsResponse) (shared [kmsg.MaxKey + 1]versionRange) {
	for key := range shared {
		shared[key].newest = math.MaxInt16
	}
	for _, broker := range brokers {
		var offered [len(shared)]bool
		for _, k := range broker.ApiKeys {
			if k.ApiKey >= 0 && k.ApiKey <= kmsg.MaxKey {
				r := &shared[k.ApiKey]
				r.oldest, r.newest, offered[k.ApiKey] = max(r.oldest, k.MinVersion), min(r.newest, k.MaxVersion), true
			}
		}
		for key := range shared {
			if !offered[key] {
				shared[key].newest = -1
			}
		}
	}
	return shared
}

// common returns the versions that Culvert shares with the brokers. A nil Descriptor has none.
func (d *Descriptor) common(brokers versionRange, view View) (kmsg.ApiVersionsResponseApiKey, bool) {
	if d == nil {
		return kmsg.ApiVersionsResponseApiKey{}, false
	}
	common := kmsg.ApiVersionsResponseApiKey{ApiKey: d.Key, MinVersion: d.Min, MaxVersion: d.Max}
	if d.Route == Proxy && !view.Real() {
		return common, true
	}
	common.MinVersion, common.MaxVersion = max(d.Min, brokers.oldest), min(d.Max, brokers.newest)
	usable := common.MinVersion <= common.MaxVersion && d.OfferedIn(view)
	if d.ListedFromZero {
		common.MinVersion = 0
	}
	return common, usable
}

// addFeatures adds the features that all brokers support, and the newest word
// on those in force.
func addFeatures(resp *kmsg.ApiVersionsResponse, brokers []*kmsg.ApiVersionsResponse) {
	if len(brokers) == 0 {
		return
	}
	resp.SupportedFeatures = slices.Grow(resp.SupportedFeatures, len(brokers[0].SupportedFeatures))
	for _, feature := range brokers[0].SupportedFeatures {
		// Clients that know no version 4 fail on a minimum of 0 (KAFKA-17011).
		if common, ok := commonFeature(feature.Name, brokers); ok && (common.MinVersion > 0 || resp.Version >= 4) {
			resp.SupportedFeatures = append(resp.SupportedFeatures, common)
		}
	}
	newest := slices.MaxFunc(brokers, func(a, b *kmsg.ApiVersionsResponse) int {
		return int(a.FinalizedFeaturesEpoch - b.FinalizedFeaturesEpoch)
	})
	resp.FinalizedFeaturesEpoch = newest.FinalizedFeaturesEpoch
	resp.FinalizedFeatures = slices.Grow(resp.FinalizedFeatures, len(newest.FinalizedFeatures))
	for _, f := range newest.FinalizedFeatures {
		level := kmsg.ApiVersionsResponseFinalizedFeature{Name: f.Name, MinVersionLevel: f.MinVersionLevel, MaxVersionLevel: f.MaxVersionLevel}
		if f.Name == "transaction.version" && !addsImplicitly(resp) {
			level.MinVersionLevel, level.MaxVersionLevel = min(f.MinVersionLevel, 1), min(f.MaxVersionLevel, 1)
		}
		resp.FinalizedFeatures = append(resp.FinalizedFeatures, level)
	}
}

func commonFeature(name string, brokers []*kmsg.ApiVersionsResponse) (kmsg.ApiVersionsResponseSupportedFeature, bool) {
	common := kmsg.ApiVersionsResponseSupportedFeature{Name: name, MaxVersion: 1<<15 - 1}
	for _, broker := range brokers {
		i := slices.IndexFunc(broker.SupportedFeatures, func(f kmsg.ApiVersionsResponseSupportedFeature) bool { return f.Name == name })
		if i < 0 {
			return common, false
		}
		f := broker.SupportedFeatures[i]
		common.MinVersion, common.MaxVersion = max(common.MinVersion, f.MinVersion), min(common.MaxVersion, f.MaxVersion)
	}
	return common, common.MinVersion <= common.MaxVersion
}

// addsImplicitly reports whether the versions suffice for transaction.version 2,
// in which clients no longer add partitions to a transaction (KIP-890).
func addsImplicitly(resp *kmsg.ApiVersionsResponse) bool {
	offers := func(key kmsg.Key, version int16) bool {
		_, newest, _ := wire.Range(resp, key.Int16())
		return newest >= version
	}
	return offers(kmsg.Produce, 12) && offers(kmsg.EndTxn, 5) && offers(kmsg.TxnOffsetCommit, 5)
}
