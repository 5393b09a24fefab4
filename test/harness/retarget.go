package harness

// Retarget sends new connections to another address, as a load balancer may.
// No client may be connecting at that moment.
func (r *Relay) Retarget(target string) { r.target = target }
