package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/library"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/view"
	"culvert/internal/kafka/wire"
)

// introduction is what a client has said about itself in ApiVersions.
type introduction struct {
	software     wire.Software
	namesBrokers bool
	meant        int32
}

var stranger = introduction{meant: topology.NoBroker}

// greeter is the api.Sender of ApiVersions.
type greeter struct{ *session }

func (s greeter) Start(r *api.Request) error {
	asked, decoded := r.Decoded.(*kmsg.ApiVersionsRequest)
	if !decoded {
		asked = &kmsg.ApiVersionsRequest{Version: r.Version}
	}
	intro := s.intro
	// Once a client has been shown one view, another would only confuse it.
	if asked.ClientSoftwareName != "" && !s.viewFixed {
		intro = stranger
		intro.software = wire.Software{Name: asked.ClientSoftwareName, Version: asked.ClientSoftwareVersion}
		intro.namesBrokers = asked.Version >= 5
	}
	if asked.Version >= 5 && asked.ClusterID != nil {
		intro.meant = asked.NodeID
	}
	_, choice := s.viewOf(intro)
	resp := api.Versions(asked, choice.View, s.proxy.topology.Snapshot())
	if resp.ErrorCode == 0 {
		s.introduce(intro)
	}
	if resp.ErrorCode == 0 && asked.ClientSoftwareName != "" {
		s.client.Software = wire.Software{Name: asked.ClientSoftwareName, Version: asked.ClientSoftwareVersion}.Checked()
		s.observer.SetSoftware(asked.ClientSoftwareName + " " + asked.ClientSoftwareVersion)
	}
	r.Message = wire.NewResponse(wire.APIOf(resp), r.Correlation) // A refusal has a version of its own.
	r.Message.B = resp.AppendTo(r.Message.B)
	r.Done(resp.ErrorCode)
	return nil
}

func (s *session) viewOf(intro introduction) (library.Library, view.Choice) {
	known := library.Recognise(library.Hello{
		Name: intro.software.Name, Version: intro.software.Version, ClientID: s.client.ClientID, NamesBrokers: intro.namesBrokers,
	})
	return known, s.proxy.views.Choose(view.Viewer{Destination: s.conn.Destination, ClientID: s.client.ClientID, Library: known, Meant: intro.meant, Owner: s.owner})
}

// introduce gives the connection the view that suits its client.
func (s *session) introduce(intro introduction) {
	known, choice := s.viewOf(intro)
	s.intro, s.client.Library, s.client.View = intro, known, choice.View
	s.pinnable = choice.PerBroker || choice.Real() && intro.namesBrokers
	s.observer.SetView(choice.Name, choice.Reason)
}

func (s *session) setClientID(id string) {
	s.client.ClientID = id
	s.observer.SetID(id)
	s.introduce(s.intro)
}
