package api

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/wire"
)

// syncWait is how long a SyncGroup may wait for the group's leader. The real
// bound is the rebalance timeout, which the request does not repeat; this is
// the usual one.
const syncWait = 5 * time.Minute

var (
	toGroup     = keyedBy("Group")
	byGroup     = splitBy("group", each("Groups", "Group"))
	noGroupEdit = down(kerr.NotCoordinator, kerr.RequestTimedOut)
	noListing   = down(kerr.CoordinatorLoadInProgress, nil) // Java retries no other code
)

// Membership.
var (
	_ = define(kmsg.JoinGroup, rules{
		Max: 9, Route: Group, Layout: toGroup, Down: noCoordinator, Write: true, ReadOnly: allowed,
		Repeatable: when("with a member id", func(r *kmsg.JoinGroupRequest) bool { return r.MemberID != "" }),
		Strip:      func(req kmsg.Request) { req.(*kmsg.JoinGroupRequest).Protocols = nil },
		Times: func(req kmsg.Request) (wait, _ time.Duration) {
			r := req.(*kmsg.JoinGroupRequest)
			return wire.Millis(max(r.RebalanceTimeoutMillis, r.SessionTimeoutMillis)), 0
		},
	})
	_ = define(kmsg.SyncGroup, rules{
		Max: 5, Route: Group, Layout: toGroup, Down: noCoordinator, Write: true, Repeatable: always, ReadOnly: allowed,
		Times: func(kmsg.Request) (wait, _ time.Duration) { return syncWait, 0 },
		Strip: func(req kmsg.Request) { req.(*kmsg.SyncGroupRequest).GroupAssignment = nil },
	})
	_ = define(kmsg.Heartbeat, rules{Max: 4, Route: Group, Layout: toGroup, Down: noCoordinator, Repeatable: always, ReadOnly: allowed})
	_ = define(kmsg.LeaveGroup, rules{
		Max: 5, Route: Group, Layout: toGroup, Down: noCoordinator, Write: true, Repeatable: never,
		ReadOnly: refusedIf(kerr.GroupAuthorizationFailed, "if it removes other members", removesOthers),
	})
	_ = define(kmsg.ConsumerGroupHeartbeat, heartbeat(1, toGroup, allowed))
	_ = define(kmsg.StreamsGroupHeartbeat, heartbeat(1, toGroup,
		refusedIf(kerr.TopicAuthorizationFailed, "if the topology has internal topics, or it stops the application", reachesBeyondItsMember)))
	_ = define(kmsg.StreamsGroupTopologyDescriptionUpdate, heartbeat(0, toGroup, allowed))
)

// heartbeat declares a request that states only what has changed since the
// member's last one (KIP-848). A coordinator that unloads says NOT_COORDINATOR
// also for one that it has stored. The member then states everything again,
// where a repeat of ours would get it fenced.
func heartbeat(newest int16, to layout, readOnly Policy) rules {
	return rules{Max: newest, Route: Group, Layout: to, Down: noCoordinator, Write: true, Repeatable: never, RefusalProvesNothing: true, ReadOnly: readOnly}
}

// removesOthers tells an administrator's request from a member's, which names
// only itself, by its member id, and does not give the admin client's reason.
func removesOthers(r *kmsg.LeaveGroupRequest) bool {
	return len(r.Members) > 1 || slices.ContainsFunc(r.Members, func(m kmsg.LeaveGroupRequestMember) bool {
		return m.MemberID == "" || wire.Text(m.Reason) == "member was removed by an admin"
	})
}

// reachesBeyondItsMember tells a heartbeat for which the coordinator would create
// topics, or stop the other members.
func reachesBeyondItsMember(r *kmsg.StreamsGroupHeartbeatRequest) bool {
	if r.Topology != nil {
		for _, part := range r.Topology.Subtopologies {
			if len(part.StateChangelogTopics)+len(part.RepartitionSourceTopics) > 0 {
				return true
			}
		}
	}
	return r.ShutdownApplication
}

// Offsets.
var (
	_ = define(kmsg.OffsetCommit, rules{
		Max: 10, Route: Group, Layout: keyedBy("Group", eachTopicOrID, eachPartition), Down: noCoordinator, Write: true, Repeatable: always,
		ReadOnly: refusedIf(kerr.GroupAuthorizationFailed, "from outside the group", func(r *kmsg.OffsetCommitRequest) bool {
			return r.Version == 0 || r.Generation < 0 || r.MemberID == ""
		}),
	})
	_ = define(kmsg.OffsetFetch, rules{
		Max: 10, Route: Group, Down: noCoordinator, Repeatable: always, ReadOnly: allowed,
		Layout: byGroup.below(8, toGroup.below(2, keyedBy("Group", eachTopic, eachPartition))),
	})
	_ = define(kmsg.OffsetDelete, rules{
		Max: 0, Route: Group, Layout: toGroup, Down: noCoordinator, Write: true, Barrier: true, Repeatable: always,
		ReadOnly: refused(kerr.GroupAuthorizationFailed),
	})
)

// Administration.
var (
	_ = define(kmsg.ListGroups, rules{Max: 5, Route: All, Down: noListing, Repeatable: always, ReadOnly: allowed})
	_ = define(kmsg.DescribeGroups, rules{Max: 6, Route: Group, Layout: byGroup, Down: noCoordinator, Repeatable: always, ReadOnly: allowed})
	_ = define(kmsg.ConsumerGroupDescribe, rules{Max: 1, Route: Group, Layout: byGroup, Down: noCoordinator, Repeatable: always, ReadOnly: allowed})
	_ = define(kmsg.StreamsGroupDescribe, rules{Max: 1, Route: Group, Layout: byGroup, Down: noCoordinator, Repeatable: always, ReadOnly: allowed})
	_ = define(kmsg.DeleteGroups, rules{
		Max: 3, Route: Group, Layout: byGroup, Down: noGroupEdit, Write: true, Barrier: true, Repeatable: never,
		ReadOnly: refused(kerr.GroupAuthorizationFailed),
	})
)
