package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var toShareGroup = keyedBy("GroupID")

// Share groups (KIP-932).
var (
	_ = register(Descriptor{
		Key: kmsg.ShareFetch.Int16(), Min: 1, Max: 2, Service: Sharing, Route: Leader, Down: noLeader, Repeatable: never, ReadOnly: allowed, Split: "partition",
		Note: "Culvert holds the client's share session, and one of its own with each leader.",
	})
	_ = register(Descriptor{
		Key: kmsg.ShareAcknowledge.Int16(), Min: 1, Max: 2, Service: Sharing, Route: Leader, Down: noLeader, Repeatable: never, ReadOnly: allowed, Split: "partition",
		Note: "Goes to the broker that delivered the records.",
	})

	_ = define(kmsg.ShareGroupHeartbeat, heartbeat(1, toShareGroup, allowed))
	_ = define(kmsg.ShareGroupDescribe, rules{
		Max: 1, Route: Group, Layout: splitBy("group", each("GroupIDs>Groups", "GroupID")), Down: noCoordinator, Repeatable: always, ReadOnly: allowed,
	})
	_ = define(kmsg.DescribeShareGroupOffsets, rules{
		Max: 1, Route: Group, Layout: splitBy("group", each("Groups", "GroupID")), Down: noCoordinator, Repeatable: always, ReadOnly: allowed,
	})
	_ = define(kmsg.AlterShareGroupOffsets, rules{
		Max: 0, Route: Group, Layout: toShareGroup, Down: noGroupEdit, Write: true, Barrier: true, Repeatable: never,
		ReadOnly: refused(kerr.GroupAuthorizationFailed),
	})
	_ = define(kmsg.DeleteShareGroupOffsets, rules{
		Max: 0, Route: Group, Layout: toShareGroup, Down: noGroupEdit, Write: true, Barrier: true, Repeatable: never,
		ReadOnly: refused(kerr.GroupAuthorizationFailed),
	})
)
