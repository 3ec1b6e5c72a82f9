package testbroker

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"time"
)

// oauthConfig returns a section of advanced.config, the only place for a
// symmetric signing key.
func oauthConfig(key string) string {
	return fmt.Sprintf(`{rabbitmq_auth_backend_oauth2, [
  {resource_server_id, <<"rabbitmq">>},
  {key_config, [{signing_keys, #{<<"test">> => {map, #{
    <<"kty">> => <<"oct">>, <<"alg">> => <<"HS256">>, <<"k">> => <<"%s">>}}}}]}
]}`, base64.RawURLEncoding.EncodeToString([]byte(key)))
}

// Token returns a new JWT for the user "runnel", with every permission, which
// a broker with Options.OAuth takes as a password. It expires after lifetime,
// rounded down to a whole second; a negative lifetime gives an expired token.
func (b *Broker) Token(lifetime time.Duration) string {
	const (
		header = `{"alg":"HS256","typ":"JWT","kid":"test"}`
		scopes = `["rabbitmq.configure:*/*","rabbitmq.read:*/*","rabbitmq.write:*/*","rabbitmq.tag:administrator"]`
	)
	claims := fmt.Sprintf(`{"sub":"runnel","aud":["rabbitmq"],"jti":%q,"exp":%d,"scope":%s}`,
		rand.Text(), time.Now().Add(lifetime).Unix(), scopes)
	encode := base64.RawURLEncoding.EncodeToString
	signed := encode([]byte(header)) + "." + encode([]byte(claims))
	mac := hmac.New(sha256.New, []byte(b.tokenKey))
	mac.Write([]byte(signed))
	return signed + "." + encode(mac.Sum(nil))
}
