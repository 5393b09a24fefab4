package kafka

import (
	"context"
	"fmt"
	"time"

	"culvert/internal/kafka/auth"
	"culvert/internal/kafka/upstream"
	"culvert/internal/kafka/wire"
)

// connection is a session as its lanes and its engine see it: an upstream.Client and a route.Connection.
type connection struct{ *session }

func (c connection) Login(ctx context.Context, conn *wire.Conn) (time.Duration, error) {
	lifetime, err := c.login.gate.Login(ctx, conn)
	if auth.IsRefusal(err) {
		err = fmt.Errorf("%w: the broker refused the login at %s: %w", upstream.ErrBarred, conn.Address, err)
	}
	return lifetime, err
}

func (c connection) LanesChanged()      { c.engine.Wake() }
func (c connection) Barred(cause error) { c.leave(cause, 0) }
func (c connection) HangUp(why string)  { c.hangUp(why) }
func (c connection) Close(cause error)  { c.cancel(cause) }
func (c connection) Unwatched() bool    { return c.handling || !c.hasRoom() || c.reader.Paused() }
