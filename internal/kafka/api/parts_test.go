package api_test

import (
	"reflect"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/filter"
	"culvert/internal/rule"
)

func (f *fixture) ruled(phrases ...string) kafka.Options {
	live := new(rule.Live)
	live.Replace(f.Rules(phrases...))
	return kafka.Options{Filters: filter.Options{Rules: live}}
}

// sent returns what a broker would read of a request, without the fields of other versions.
func sent(t *testing.T, req kmsg.Request) kmsg.Request {
	read := kmsg.RequestForKey(req.Key())
	read.SetVersion(req.GetVersion())
	if err := read.ReadFrom(req.AppendTo(nil)); err != nil {
		t.Fatal(err)
	}
	return read
}

func (f *fixture) namesTopic(req kmsg.Request) (named bool) {
	var visit func(v reflect.Value)
	visit = func(v reflect.Value) {
		switch v = reflect.Indirect(v); v.Kind() {
		case reflect.Struct:
			for _, field := range v.Fields() {
				visit(field)
			}
		case reflect.Slice:
			for i := range v.Len() {
				visit(v.Index(i))
			}
		case reflect.String:
			named = named || v.String() == f.topic.Name
		case reflect.Array:
			named = named || v.Interface() == any(f.topic.ID)
		default:
		}
	}
	visit(reflect.ValueOf(req))
	return named
}

// Each request is the first to a new Culvert, which has yet to learn the topic's id.
func TestNoRequestCarriesADeniedTopicToABroker(t *testing.T) {
	// An ACL's resource is the cluster's business, and a heartbeat tells what its member has already.
	exempt := []kmsg.Key{kmsg.CreateACLs, kmsg.DescribeACLs, kmsg.DeleteACLs, kmsg.ConsumerGroupHeartbeat}
	eachAPI(t, func(t *testing.T, f *fixture, req kmsg.Request, _ expectation) {
		key := kmsg.Key(req.Key())
		resp := f.connect(f.ruled("topic=ord* deny"), req).Do(req)
		if !f.namesTopic(sent(t, req)) || slices.Contains(exempt, key) {
			equal(t, "reached a broker", len(f.arrivals(req)) > 0, true)
			return
		}
		equal(t, "codes", errorCodes(resp), []int16{kerr.TopicAuthorizationFailed.Code})
		if key == kmsg.Metadata || key == kmsg.DescribeTopicPartitions {
			equal(t, "partitions", values(resp, "Partition"), nil)
		} else {
			equal(t, "arrivals", len(f.arrivals(req)), 0)
		}
	})
}

func TestNoRequestCarriesADeniedGroupToABroker(t *testing.T) {
	groupFields := []string{"Group", "GroupID", "Groups", "GroupIDs", "CoordinatorKey", "CoordinatorKeys"}
	eachAPI(t, func(t *testing.T, f *fixture, req kmsg.Request, want expectation) {
		resp := f.connect(f.ruled("group="+f.keys[1]+" deny"), req).Do(req)
		named := slices.DeleteFunc(values(sent(t, req), groupFields...), func(name string) bool { return name == "" })
		var arrived []string
		for _, call := range f.arrivals(req) {
			arrived = append(arrived, values(call.Request, groupFields...)...)
		}
		equal(t, "refused", slices.Contains(errorCodes(resp), kerr.GroupAuthorizationFailed.Code), slices.Contains(named, f.keys[1]))
		for _, group := range named {
			equal(t, group+" arrived", slices.Contains(arrived, group), group != f.keys[1])
		}
		if len(named) > 1 && want.landing >= perPartition {
			equal(t, "answered", slices.Sorted(slices.Values(f.subjects(resp, want.landing))), []string{"0", "1", "2"})
		}
	})
}

func TestEveryAPICanBeDenied(t *testing.T) {
	denials := []int16{
		kerr.TopicAuthorizationFailed.Code, kerr.GroupAuthorizationFailed.Code,
		kerr.ClusterAuthorizationFailed.Code, kerr.TransactionalIDAuthorizationFailed.Code, kerr.DelegationTokenAuthorizationFailed.Code,
	}
	eachAPI(t, func(t *testing.T, f *fixture, req kmsg.Request, _ expectation) {
		key := kmsg.Key(req.Key())
		codes := errorCodes(f.connect(f.ruled("api="+key.Name()+" deny"), req).Do(req))
		if len(codes) != 1 || !slices.Contains(denials, codes[0]) {
			t.Errorf("got the codes %v", codes)
		}
		equal(t, "reached a broker", len(f.arrivals(req)) > 0, key == kmsg.Metadata || key == kmsg.DescribeTopicPartitions)
	})
}
