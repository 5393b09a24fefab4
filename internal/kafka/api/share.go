package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var toShareGroup = keyedBy("GroupID")

// Share groups (KIP-932).
var (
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
