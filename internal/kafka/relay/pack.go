package relay

import (
	"cmp"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/fetch"
	"culvert/internal/kafka/wire"
)

// Each function here gives a flight its Message and its take, unless it finishes
// the request itself.

// scans holds the lists into which a Fetch and its answer are scanned.
var scans = sync.Pool{New: func() any { return new(scan) }}

type scan struct {
	request wire.FetchRequest
	fetched []wire.Fetched
}

func (f *flight) newMessage() { f.Message = wire.NewRequest(f.API, f.relay.Client.ClientID) }

// packPlan sends all items of a request as one part.
func (f *flight) packPlan() {
	r, plan := f.relay, f.request.Plan
	outline, refused := plan.Outline(), f.request.Refusal.Code
	var items []int
	for i := range outline.Items {
		item := &outline.Items[i]
		if item.Code == 0 && item.Target.Route > api.Controller && r.isUnplaced() {
			item.Code = kerr.InvalidRequest.Code
			r.options.Unplaced(f.request)
		}
		if item.Code != 0 {
			plan.Fail(i, item.Code)
			refused = cmp.Or(refused, item.Code)
			continue
		}
		items = append(items, i)
		r.noteTopic(item.Target.Topic)
	}
	if len(items) == 0 {
		f.request.Done(refused)
		return
	}
	f.Wait, f.Limit = outline.Wait, outline.Timeout
	f.newMessage()
	plan.AppendPart(f.Message, items)
	f.request.Encoded(f.Message)
	f.take = func(body wire.Body) (code int16, throttle time.Duration, err error) {
		answer, err := plan.Read(body, r.Broker(), items)
		if err == nil {
			err = r.Learn(answer)
		}
		if err != nil {
			return 0, 0, err
		}
		if answer.Response != nil {
			r.Client.View.Present(answer)
			f.request.Keep(body.Frame)
		}
		throttle, err = plan.Take(answer, items)
		for i := range outline.Items {
			if item := &outline.Items[i]; code == 0 && item.Code != 0 {
				code, f.request.Topic = item.Code, item.Target.Topic
			}
		}
		return code, throttle, err
	}
}

// noteTopic reports that the client uses a topic. A run of one is reported once.
func (r *Relay) noteTopic(topic wire.Topic) {
	if topic != r.lastTopic {
		r.lastTopic = topic
		r.Observer.Topic(r.Topology.TopicName(topic))
	}
}

// fetchBytes is what a poll may ask for. To ask for no more than is free keeps a
// consumer going while others hold the budget.
func (r *Relay) fetchBytes(atLeast, atMost int32) int32 {
	const leastBytes, mostBytes = 32 << 10, 16 << 20
	room := max(r.options.Responses.Room(), leastBytes, int(atLeast))
	return int32(min(int(atMost), mostBytes, room, r.options.Quota()))
}

// packFetch leaves the fetch session, and the choice of a replica, to the client
// and the broker.
func (f *flight) packFetch() error {
	lists := scans.Get().(*scan)
	defer scans.Put(lists)
	r, req := f.relay, &lists.request
	err := req.Scan(f.request.Body)
	if err != nil {
		return err
	}
	if req.ReplicaID >= 0 {
		return errors.New("a follower cannot fetch through Culvert")
	}
	refused, mayGo := withhold(f.request, req)
	if !mayGo {
		f.request.Done(fetch.Write(f.request, wire.FetchHeader{Code: kerr.FetchSessionIDNotFound.Code}, nil))
		return nil
	}
	for i := range req.Partitions {
		r.noteTopic(req.Partitions[i].Topic)
	}
	req.Rack, req.MaxBytes = cmp.Or(r.options.Rack, req.Rack), r.fetchBytes(req.MinBytes, req.MaxBytes)
	f.Wait = wire.Millis(req.MaxWaitMillis)
	f.newMessage()
	req.Append(f.Message, f.API)
	f.take = func(body wire.Body) (int16, time.Duration, error) {
		lists := scans.Get().(*scan)
		defer scans.Put(lists)
		header, partitions, err := wire.ScanFetchResponse(lists.fetched[:0], body)
		lists.fetched = partitions
		if err != nil {
			return 0, 0, err
		}
		return fetch.Write(f.request, header, append(partitions, refused...)), wire.Millis(header.ThrottleMillis), nil
	}
	return nil
}

func (f *flight) packShared() error {
	r := f.relay
	if len(f.request.Refused) > 0 {
		refuseShared(f.request)
		return nil
	}
	bytes, err := r.shares.Note(f.request.Decoded)
	r.options.Responses.Resize(&r.sharesMemory, bytes)
	if err == nil {
		f.packDecoded()
	}
	return err
}

// packDecoded is for the requests of a share session, and those of a login.
func (f *flight) packDecoded() {
	r := f.relay
	switch req := f.request.Decoded.(type) {
	case *kmsg.ShareFetchRequest:
		req.MaxBytes, f.Wait = r.fetchBytes(req.MinBytes, req.MaxBytes), wire.Millis(req.MaxWaitMillis)
	case *kmsg.SASLHandshakeRequest:
		r.renewing = true
	}
	f.newMessage()
	f.Message.B = f.request.Decoded.AppendTo(f.Message.B)
	f.take = func(body wire.Body) (code int16, throttle time.Duration, err error) {
		resp, err := body.DecodeResponse()
		switch resp := resp.(type) {
		case *kmsg.ShareFetchResponse:
			code, throttle = resp.ErrorCode, wire.Millis(resp.ThrottleMillis)
		case *kmsg.ShareAcknowledgeResponse:
			code, throttle = resp.ErrorCode, wire.Millis(resp.ThrottleMillis)
		case *kmsg.SASLHandshakeResponse:
			code, r.renewing = resp.ErrorCode, resp.ErrorCode == 0
			r.watcher.RunSoon()
		case *kmsg.SASLAuthenticateResponse:
			code = resp.ErrorCode
			r.noteSession(f.sent, time.Duration(resp.SessionLifetimeMillis)*time.Millisecond)
		}
		r.Client.View.Present(api.Answer{Response: resp})
		f.request.Response = resp
		f.request.Keep(body.Frame)
		return code, throttle, err
	}
}
