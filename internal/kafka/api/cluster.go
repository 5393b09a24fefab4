package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var (
	noClusterEdits = refused(kerr.ClusterAuthorizationFailed)
	noTokenEdits   = refused(kerr.DelegationTokenAuthorizationFailed)
)

// Access control and quotas.
var (
	_ = define(kmsg.DescribeACLs, rules{Max: 3, Route: Any, Down: noAnswer, Repeatable: always, ReadOnly: allowed})
	_ = define(kmsg.CreateACLs, rules{
		Max: 3, Route: Any, Layout: whole(each("Creations>Results")), Down: noAnswer, Write: true, Barrier: true, Repeatable: always, ReadOnly: noClusterEdits,
	})
	_ = define(kmsg.DeleteACLs, rules{
		Max: 3, Route: Any, Layout: whole(each("Filters>Results")), Down: noAnswer, Write: true, Barrier: true, Repeatable: never, ReadOnly: noClusterEdits,
	})
	_ = define(kmsg.DescribeClientQuotas, rules{Max: 1, Route: Any, Down: noAnswer, Repeatable: always, ReadOnly: allowed})
	_ = define(kmsg.AlterClientQuotas, rules{
		Max: 1, Route: Any, Layout: whole(each("Entries", "Entity")), Down: noAnswer, Write: true, Barrier: true,
		Repeatable: always, ReadOnly: Policy{takesEffect, kerr.ClusterAuthorizationFailed.Code},
	})
)

// Credentials.
var (
	_ = define(kmsg.DescribeUserSCRAMCredentials, rules{Max: 0, Route: Any, Down: noAnswer, Repeatable: always, ReadOnly: allowed})
	_ = define(kmsg.AlterUserSCRAMCredentials, rules{
		Max: 0, Route: Controller, Down: noController, Write: true, Barrier: true, Repeatable: never, ReadOnly: noClusterEdits,
		Refine: failEachUser,
	})
	// The answer holds the tokens' secrets, with which a reader could write at a broker.
	_ = define(kmsg.DescribeDelegationToken, rules{Max: 3, Route: Any, Down: noAnswer, Repeatable: always, ReadOnly: noTokenEdits})
	_ = define(kmsg.CreateDelegationToken, rules{Max: 3, Route: Any, Down: noAnswer, Write: true, Barrier: true, Repeatable: never, ReadOnly: noTokenEdits})
	_ = define(kmsg.RenewDelegationToken, rules{Max: 2, Route: Any, Down: noAnswer, Write: true, Barrier: true, Repeatable: always, ReadOnly: noTokenEdits})
	_ = define(kmsg.ExpireDelegationToken, rules{Max: 2, Route: Any, Down: noAnswer, Write: true, Barrier: true, Repeatable: never, ReadOnly: noTokenEdits})
)

// failEachUser answers once for each user in either of the request's lists.
func failEachUser(a Answer, code int16) error {
	req, resp := a.Request.(*kmsg.AlterUserSCRAMCredentialsRequest), a.Response.(*kmsg.AlterUserSCRAMCredentialsResponse)
	var users []string
	for _, deletion := range req.Deletions {
		users = append(users, deletion.Name)
	}
	for _, upsertion := range req.Upsertions {
		users = append(users, upsertion.Name)
	}
	slices.Sort(users)
	for _, user := range slices.Compact(users) {
		resp.Results = append(resp.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{User: user, ErrorCode: code})
	}
	return nil
}

var _ = define(kmsg.UpdateFeatures, rules{
	Max: 2, Route: Controller, Down: noController, Write: true, Barrier: true,
	Repeatable: validatesOnly, ReadOnly: Policy{takesEffect, kerr.ClusterAuthorizationFailed.Code},
})

// Telemetry (KIP-714). A broker ties a client's subscription to its connection.
// Java gives telemetry up for good on any codes but these.
var (
	_ = define(kmsg.GetTelemetrySubscriptions, rules{Max: 0, Route: Sticky, Down: down(kerr.ThrottlingQuotaExceeded, nil), Write: true, Repeatable: never, ReadOnly: allowed})
	_ = define(kmsg.PushTelemetry, rules{Max: 0, Route: Sticky, Down: down(kerr.UnknownSubscriptionID, nil), Write: true, Repeatable: never, ReadOnly: allowed})
)
