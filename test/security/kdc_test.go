package security

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"culvert/test/harness"
)

const (
	gssapi = "GSSAPI"
	realm  = "CULVERT.TEST"
	// domain holds the names of --name-per-broker. Only hostsFile knows it.
	domain = "kafka.test"
)

// kdc is MIT Kerberos on loopback, with one keytab for all its principals.
type kdc struct{ config, keytab, hostsFile string }

func brokerName(id int32) string { return fmt.Sprintf("broker-%d.%s", id, domain) }

// startKDC also points the environment at the KDC, for kcat.
func startKDC(t *testing.T) *kdc {
	dir, addr := t.TempDir(), harness.FreeAddr(t)
	own, err := os.Hostname()
	harness.Check(t, err)
	hosts, principals := []string{"localhost", own, domain}, []string{"alice", "kafka/localhost"}
	for _, id := range harness.BrokerIDs {
		hosts, principals = append(hosts, brokerName(id)), append(principals, "kafka/"+brokerName(id))
	}
	k := &kdc{keytab: filepath.Join(dir, "keytab"), hostsFile: file(t, "127.0.0.1 "+strings.Join(hosts, " ")), config: file(t,
		"[libdefaults]", "default_realm = "+realm, "udp_preference_limit = 1", `qualify_shortname = ""`,
		"dns_lookup_kdc = false", "dns_lookup_realm = false", "dns_canonicalize_hostname = false", "rdns = false",
		"[realms]", realm+" = {", "kdc = "+addr, "kdc_listen = "+addr, "kdc_tcp_listen = "+addr,
		"database_name = "+filepath.Join(dir, "principals"), "key_stash_file = "+filepath.Join(dir, "stash"), "}",
		"[logging]", "default = STDERR",
	)}
	t.Setenv("KRB5_CONFIG", k.config)
	t.Setenv("KRB5_KDC_PROFILE", k.config)
	t.Setenv("KRB5CCNAME", filepath.Join(dir, "tickets"))

	harness.Run(t, exec.Command("kdb5_util", "create", "-s", "-P", "master-secret"))
	for _, principal := range principals {
		harness.Run(t, exec.Command("kadmin.local", "addprinc", "-randkey", principal))
		harness.Run(t, exec.Command("kadmin.local", "ktadd", "-k", k.keytab, principal))
	}
	harness.Start(t, exec.Command("krb5kdc", "-n")).AwaitListening(t, addr)
	return k
}

// jvmFlags lead a JVM to the KDC, and keep it from asking DNS.
func (k *kdc) jvmFlags() []string {
	return []string{"-Djava.security.krb5.conf=" + k.config, "-Djdk.net.hosts.file=" + k.hostsFile}
}

// module is the JAAS configuration of a principal.
func (k *kdc) module(principal string) string {
	return fmt.Sprintf("com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true keyTab=%q principal=%q;", k.keytab, principal+"@"+realm)
}
