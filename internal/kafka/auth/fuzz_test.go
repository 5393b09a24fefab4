package auth

import (
	"strings"
	"testing"
)

// The example of RFC 7677, whose password is "pencil".
const (
	exampleOpening   = "n,,n=user,r=rOprNGfwEbeRWgbNEkqO"
	exampleChallenge = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096"
	exampleProof     = "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="
	exampleVerdict   = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="
)

func FuzzSignedWith(f *testing.F) {
	f.Add("pencil", exampleOpening, exampleChallenge, exampleProof, exampleVerdict)
	f.Add("crayon", exampleOpening, exampleChallenge, exampleProof, exampleVerdict)
	f.Add("crayon", exampleOpening, "r=x,s=!,i=0", exampleProof, "v=")
	f.Fuzz(func(t *testing.T, password, opening, challenge, proof, verdict string) {
		signed := newScramKeys(Scram256, "", password).signed(round{[]byte(opening), []byte(challenge)}, round{[]byte(proof), []byte(verdict)})
		example := opening == exampleOpening && challenge == exampleChallenge && proof == exampleProof && verdict == exampleVerdict
		// HMAC pads its key with zeros.
		if right := strings.TrimRight(password, "\x00") == "pencil"; signed && !right || example && password == "pencil" && !signed {
			t.Errorf("signed = %v", signed)
		}
	})
}

func FuzzUserOf(f *testing.F) {
	for _, seed := range []string{
		"\x00alice\x00secret", "alice\x00alice\x00secret", "\x00\x00", exampleOpening, "n,a=x,n=a=2Cb=3D,r=1,tokenauth=true",
		"n,,n=a,r=1,tokenauth=TRUE", "n,,\x01host=h\x01auth=Bearer eyJhbGciOiJub25lIn0.eyJzdWIiOiJhbGljZSJ9.\x01\x01",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		if user, ok := userOf(Plain, message); ok && strings.Split(string(message), "\x00")[1] != user {
			t.Errorf("PLAIN: read %q", user)
		}
		if user, isToken := scramUser(message); user != "" {
			fields := strings.Split(string(message), ",")
			if fields[2] != "n="+strings.NewReplacer("=", "=3D", ",", "=2C").Replace(user) || isToken != (len(fields) > 4) {
				t.Errorf("SCRAM: read %q, token = %v", user, isToken)
			}
		}
		if user, ok := userOf(OAuthBearer, message); ok && !strings.Contains(string(message), "auth=") {
			t.Errorf("OAUTHBEARER: read %q", user)
		}
	})
}
