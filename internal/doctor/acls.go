package doctor

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/wire"
)

const aclsShown = 5

// readACLs asks the first broker that gets this far for the cluster's ACLs. A failure
// is no fault of the broker, which has passed every step.
func (k *kafkaSurvey) readACLs(ctx context.Context, conn *wire.Conn) {
	k.askForACLs.Do(func() {
		ctx, cancel := context.WithTimeout(ctx, k.Timeout)
		defer cancel()
		response, err := conn.Ask(ctx, &kmsg.DescribeACLsRequest{
			ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
			Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
		})
		if err == nil {
			k.acls = response.(*kmsg.DescribeACLsResponse)
		}
	})
}

// noteACLs reports those that go by a client's address, which brokers do not see.
func (k *kafkaSurvey) noteACLs(report *Report) {
	if k.acls == nil {
		return
	}
	if k.acls.ErrorCode == kerr.ClusterAuthorizationFailed.Code {
		report.Notes = append(report.Notes, "This login may not read the ACLs, so those that name a host went unchecked. That takes Describe on the cluster.")
	}
	var named []string
	for _, resource := range k.acls.Resources {
		for _, acl := range resource.ACLs {
			if acl.Host != "*" {
				named = append(named, fmt.Sprintf("%v %s from %s to %v %v %s",
					acl.PermissionType, acl.Principal, acl.Host, acl.Operation, resource.ResourceType, resource.ResourceName))
			}
		}
	}
	if len(named) > 0 {
		slices.Sort(named)
		report.Notes = append(report.Notes, "Some ACLs name a host: "+abridge(named, aclsShown, "; ")+". "+
			"Brokers see Culvert's address for all its clients, so such an ACL holds for all of them or for none. "+
			"Name Culvert's address in it, and tell clients apart with rules such as --rule 'principal=NAME source=CIDR allow' --rule 'principal=NAME deny'.")
	}
}
